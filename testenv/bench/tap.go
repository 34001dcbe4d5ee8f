package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"xdplimit/testenv"
	"xdplimit/testenv/frame"
	"xdplimit/testenv/peers"
)

const (
	tapRounds      = 151
	framesPerRound = 20_000
)

// Each peer sits at the earliest hook that it has, with room for every source and no counter.
const (
	nftRules = `table netdev bench {
	set sources { type ipv4_addr; size 262144; flags dynamic; }
	chain arrive {
		type filter hook ingress device "tap0" priority 0;
		add @sources { ip saddr limit rate over 1/hour burst 1 packets } drop
	}
}`
	hashlimitRule = "-t raw -A PREROUTING -m hashlimit --hashlimit-name limit --hashlimit-mode srcip --hashlimit-above 1/hour " +
		"--hashlimit-burst 1 --hashlimit-htable-size 262144 --hashlimit-htable-max 262144 -j DROP"
)

// wire is a tap that is offered frames from each source in turn.
type wire struct {
	host   *testenv.Host
	tap    *testenv.Tap
	frames [][]byte
	next   int
}

func (w *wire) write(count int) (nanosecondsEach float64, err error) {
	start := testenv.ThreadTime()
	for i := 0; i < count && err == nil; i++ {
		err = w.tap.Write(w.frames[w.next%len(w.frames)])
		w.next++
	}
	return float64(testenv.ThreadTime()-start) / float64(count), err
}

func (w *wire) round() (float64, error) { return w.write(framesPerRound) }

// arrived returns how many datagrams have reached the host's UDP, where nothing listens.
func (w *wire) arrived() (noPorts int) {
	w.host.Do(func() error {
		snmp, err := os.ReadFile("/proc/thread-self/net/snmp")
		if err == nil {
			_, err = fmt.Sscan(string(regexp.MustCompile(`Udp: \d+ (\d+)`).FindSubmatch(snmp)[1]), &noPorts)
		}
		return err
	})
	return noPorts
}

func (b *bench) tap() {
	heading("A dropped frame written into a tap, above an empty XDP_DROP program")
	for _, sources := range []int{1, 65536} {
		var frames [][]byte
		for _, n := range rand.Perm(sources) {
			frames = append(frames, frame.Packet{Source: frame.Nth(n + 1), Length: 64}.Bytes())
		}
		peer := func(setUp func(*testenv.Host)) *wire {
			host := testenv.NewHost(b)
			w := &wire{host: host, tap: host.NewTap("tap0", testenv.ServerAddress+"/24"), frames: frames}
			setUp(host)
			return w
		}
		empty := peer(func(host *testenv.Host) {
			program := peers.Empty(b)
			host.Change("tap0", func(tap netlink.Link) error {
				return netlink.LinkSetXdpFdWithFlags(tap, program.FD(), unix.XDP_FLAGS_DRV_MODE)
			})
		})
		limiter, tap := b.attached(oneRule("1/h"))
		wires := []*wire{
			{host: limiter.Host, tap: tap, frames: frames},
			peer(func(host *testenv.Host) { host.Run("nft", "-f", testenv.WriteFile(b, "rules.nft", nftRules)) }),
			peer(func(host *testenv.Host) { host.Run("iptables", strings.Fields(hashlimitRule)...) }),
		}

		var trials []*trial
		var warm []int
		for _, w := range wires {
			_, err := w.write(2 * sources)
			testenv.Check(b, err)
			trials, warm = append(trials, &trial{measure: w.round, baseline: empty.round}), append(warm, w.arrived())
		}
		b.interleave(tapRounds, trials)
		for i, w := range wires {
			if leaked := w.arrived() - warm[i]; warm[i] < sources || leaked > tapRounds*framesPerRound/1000 {
				b.Fatalf("limiter %d passed %d frames while warming and %d after, from %d sources", i, warm[i], leaked, sources)
			}
		}

		name := fmt.Sprint("sources: ", sources)
		b.ratio(name, trials[0].cost(), "nftables", trials[1].cost(), 1.0/3)
		b.ratio(name, trials[0].cost(), "hashlimit", trials[2].cost(), 1.0/2)
	}
}
