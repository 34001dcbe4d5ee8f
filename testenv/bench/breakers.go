package main

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"xdplimit/breaker"
	"xdplimit/controlplane/instance"
	"xdplimit/controlplane/store"
	"xdplimit/loader"
	"xdplimit/testenv"
	"xdplimit/testenv/frame"
	"xdplimit/testenv/peers"
)

const manyBackends = 10_000

func (b *bench) breakers() {
	for _, part := range []func(){b.reaction, b.healthyRequests, b.bystanders, b.busyDaemon} {
		part()
		b.Close()
	}
}

// crowd returns that many addresses on loopback, all with one port.
func crowd(count int) (backends []netip.AddrPort) {
	for n := range count {
		backends = append(backends, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 1, byte(n / 250), byte(1 + n%250)}), 8080))
	}
	return backends
}

func percentile99(milliseconds []float64) float64 {
	return slices.Sorted(slices.Values(milliseconds))[len(milliseconds)*99/100]
}

// refusedConnect returns an error unless connecting is refused.
func refusedConnect(address netip.AddrPort) error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	err = unix.EINTR
	for errors.Is(err, unix.EINTR) {
		err = unix.Connect(socket, &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())})
	}
	if !errors.Is(err, unix.ECONNREFUSED) {
		return fmt.Errorf("connecting to %v gave %w", address, err)
	}
	return nil
}

// reaction times each of many dead backends from the start of its fifth call until the kernel holds it open.
func (b *bench) reaction() {
	heading("Ejecting a dead backend, at the 99th percentile of 500")
	for _, where := range []string{"dialled", "on this host"} {
		server, client := testenv.NewPair(b)
		limiter := testenv.NewLimiter(map[string]*testenv.Host{"dialled": client, "on this host": server}[where])
		var backends []netip.AddrPort
		for port := range uint16(500) {
			backends = append(backends, netip.AddrPortFrom(netip.MustParseAddr(testenv.ServerAddress), 1000+port))
		}
		limiter.Apply(testenv.Pool("breaker: {max-ejected: 100%}", backends...))
		limiter.Daemon("--interface", "eth0")
		published, err := instance.Instance{Store: store.Dir(limiter.StateDir), Pins: loader.Pins(limiter.PinDir)}.Published()
		testenv.Check(b, err)
		b.Cleanup(published.Close)
		kernel, err := published.Maps.Breakers()
		testenv.Check(b, err)
		b.Cleanup(func() { kernel.Close() })

		var ejections, refusals []float64
		for _, backend := range backends {
			slot := published.Slots.Backends.Slots[published.Pools[0].Key(backend)]
			client.Do(func() (err error) {
				var start time.Time
				for range 5 {
					time.Sleep(time.Millisecond)
					start = time.Now()
					err = errors.Join(err, refusedConnect(backend))
				}
				for kernel.Lease(slot).State != breaker.Open && time.Since(start) < time.Second {
					_ = unix.Nanosleep(&unix.Timespec{Nsec: 20_000}, nil)
				}
				ejections, start = append(ejections, time.Since(start).Seconds()*1000), time.Now()
				err = errors.Join(err, refusedConnect(backend))
				refusals = append(refusals, time.Since(start).Seconds()*1000)
				return err
			})
			if calls := kernel.Calls(slot); calls.Failures != 5 || calls.RefusedEjected != 1 {
				b.Fatalf("%v: %+v", backend, calls)
			}
		}
		b.figure("deciding failure to enforcement, "+where, percentile99(ejections), "ms", 5)
		b.figure("a refused connect, "+where, percentile99(refusals), "ms", 1)
	}
}

func (b *bench) bystanders() {
	heading("A packet that belongs to no pool, with 10,000 backends of which one is open")
	p := &packetBench{bench: b, empty: peers.Empty(b)}
	backends := crowd(manyBackends)
	none, noneTap := b.attached(oneRule("1G/s"))
	many, manyTap := b.attached(oneRule("1G/s") + "\n" + testenv.Pool("protocol: http", backends...))
	many.Run("breaker", "open", backends[0].String())

	syn := frame.Packet{Source: frame.Nth(1), Protocol: frame.TCP, TCPFlags: frame.SYN, Port: 8080}
	segment := syn
	segment.TCPFlags = frame.ACK
	var reports []func()
	for name, packet := range map[string]frame.Packet{"UDP": {Source: frame.Nth(1)}, "TCP": segment, "TCP SYN": syn} {
		with, without := p.add(many.Program("tap0"), packet, 1), p.add(none.Program("tap0"), packet, 1)
		reports = append(reports, func() { b.ratio("at XDP, "+name, with.cost(), "no pools", without.cost(), 1.5) })
	}
	b.interleave(packetRounds, p.trials)
	for _, report := range reports {
		report()
	}

	// Addressed to another host, so that the stack does as little as it can after the hooks.
	segment.Destination = netip.MustParseAddr("192.0.2.200")
	frames := [][]byte{segment.Bytes()}
	without, with := &wire{tap: noneTap, frames: frames}, &wire{tap: manyTap, frames: frames}
	whole := &trial{measure: without.round, baseline: func() (float64, error) { return 0, nil }}
	added := &trial{measure: with.round, baseline: without.round}
	b.interleave(tapRounds, []*trial{whole, added})
	b.ratio("a whole write into a tap, TC hook included", whole.cost()+added.cost(), "no pools", whole.cost(), 1.5)
}

func (b *bench) busyDaemon() {
	heading("The daemon with 10,000 backends, all called for 15 s and scraped once")
	host, backends := testenv.NewHost(b), crowd(manyBackends)
	limiter := testenv.NewLimiter(host)
	host.StartNginx("127.0.0.1:8080", "server { listen 8080 backlog=4096; return 200; }")
	limiter.Apply(testenv.Pool("protocol: http", backends...))
	daemon := limiter.Daemon("--interface", "lo")

	calls := 0
	percent := b.percentOfCore(daemon.Process.Pid, func() {
		host.Do(func() (err error) {
			for start := time.Now(); time.Since(start) < 15*time.Second && err == nil; calls++ {
				err = oneRequest(backends[calls%len(backends)])
			}
			return err
		})
		limiter.Scrape()
	})
	if first := limiter.Breaker(backends[0]); calls < len(backends) || first.Successes == 0 {
		b.Fatalf("after %d calls: %+v", calls, first)
	}
	b.figure("requests a second", float64(calls)/15, "", 0)
	b.figure("CPU, of one core", percent, "%", 5)
	b.figure("peak resident memory", float64(b.memoryOf(daemon.Process.Pid).VmHWM)/mebibyte, "MiB", 100)
	daemon.Stop(os.Interrupt)
}

func oneRequest(backend netip.AddrPort) error {
	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(backend))
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.Write([]byte("GET / HTTP/1.0\r\n\r\n")); err != nil {
		return err
	}
	_, err = conn.Read(make([]byte, 512))
	return err
}
