package main

import (
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"xdplimit/testenv"
)

const requestRounds = 9

// route is one way for wrk to reach nginx.
type route struct {
	client *testenv.Host
	url    string
	// cpu and latency are nanoseconds a request, for each round.
	cpu, latency []float64
}

func (b *bench) healthyRequests() {
	heading("Added to a healthy HTTP request from wrk to nginx, across a veth")
	backend := netip.MustParseAddrPort(testenv.ServerAddress + ":8080")
	newRoute := func(address string, setUp func(server *testenv.Host)) *route {
		server, client := testenv.NewPair(b)
		server.StartNginx(backend.String(), "server { listen 8080; return 200 ok; }")
		setUp(server)
		return &route{client: client, url: "http://" + address}
	}
	var limiter testenv.Limiter
	direct := newRoute(backend.String(), func(*testenv.Host) {})
	watched := newRoute(backend.String(), func(server *testenv.Host) {
		limiter = testenv.NewLimiter(server)
		limiter.Apply(testenv.Pool("protocol: http", backend))
		limiter.Daemon("--interface", "eth0")
	})
	const front = testenv.ServerAddress + ":8000"
	proxied := newRoute(front, func(server *testenv.Host) {
		server.StartHAProxy(front, "timeout connect 1s\n timeout server 5s\n default-server check observe layer7 error-limit 5 on-error mark-down", backend)
	})

	for range requestRounds {
		for _, r := range []*route{direct, watched, proxied} {
			// CPU is measured with both cores kept busy, and latency with one request at a time.
			before := b.busyTime()
			requests, _ := b.wrk(r, 32)
			r.cpu = append(r.cpu, float64(b.busyTime()-before)/requests)
			_, latency := b.wrk(r, 1)
			r.latency = append(r.latency, float64(latency))
		}
	}
	if observed := limiter.Breaker(backend); observed.Successes == 0 || observed.RefusedEjected > 0 {
		b.Fatalf("the pool saw %+v", observed)
	}

	added := func(over, base []float64) float64 {
		differences := make([]float64, len(base))
		for i := range base {
			differences[i] = over[i] - base[i]
		}
		return median(differences)
	}
	b.ratio(fmt.Sprintf("CPU, to %.0f ns", median(direct.cpu)), added(watched.cpu, direct.cpu), "HAProxy", added(proxied.cpu, direct.cpu), 0.2)
	b.ratio(fmt.Sprintf("median latency, to %.0f ns", median(direct.latency)),
		added(watched.latency, direct.latency), "HAProxy", added(proxied.latency, direct.latency), 0.2)
}

var wrkReport = regexp.MustCompile(`(?s)\s50%\s+(\S+).*?(\d+) requests in`)

func (b *bench) wrk(r *route, connections int) (requests float64, medianLatency time.Duration) {
	output := r.client.Run("wrk", "-t1", fmt.Sprint("-c", connections), "-d1s", "--latency", r.url)
	report := wrkReport.FindStringSubmatch(output)
	if report == nil || strings.Contains(output, "errors") || strings.Contains(output, "Non-2xx") {
		b.Fatalf("%s", output)
	}
	requests, _ = strconv.ParseFloat(report[2], 64)
	medianLatency, err := time.ParseDuration(report[1])
	testenv.Check(b, err)
	return requests, medianLatency
}

// busyTime is the CPU time that the whole machine has used.
func (b *bench) busyTime() time.Duration {
	proc, err := procfs.NewDefaultFS()
	testenv.Check(b, err)
	stat, err := proc.Stat()
	testenv.Check(b, err)
	all := stat.CPUTotal
	return time.Duration((all.User + all.Nice + all.System + all.IRQ + all.SoftIRQ) * float64(time.Second))
}
