package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"os/exec"
	"regexp"
	"strconv"
	"testing"

	"xdplimit/testenv"
)

// These tests measure rates, so they do not share the machine with the parallel ones.

// run is what a client reports.
type run struct {
	sent, received, seconds float64
}

func expectLimited(t *testing.T, flood, polite run, rate, burst float64) {
	t.Helper()
	want := burst + rate*flood.seconds
	t.Logf("flood %+v, want %.1f received; polite %+v", flood, want, polite)
	if flood.sent < 8*rate*flood.seconds || math.Abs(flood.received-want) > want/100 {
		t.Error("the flood was too weak, or is not within 1% of its limit")
	}
	if polite.sent == 0 || polite.received != polite.sent {
		t.Errorf("the polite source lost packets")
	}
}

func TestPingGetsItsLimit(t *testing.T) {
	summary := regexp.MustCompile(`(\d+) packets transmitted, (\d+) received.* time (\d+)ms`)
	for _, mode := range modes {
		t.Run(mode, func(t *testing.T) {
			server, client := testenv.NewPair(t)
			expectText(t, testenv.NewLimiter(server).Run("attach", "eth0", "--rate", "10/s", "--burst", "100", "--mode", mode).Stdout, mode)

			ping := func(source, interval, count string) func() run {
				process := client.Start(exec.Command("ping", "-qn", "-I", source, "-i", interval, "-c", count, testenv.ServerAddress))
				return func() (r run) {
					fields := summary.FindStringSubmatch(process.Succeed(t).Stdout)
					for i, field := range []*float64{&r.sent, &r.received, &r.seconds} {
						*field, _ = strconv.ParseFloat(fields[i+1], 64)
					}
					r.seconds /= 1000
					return r
				}
			}
			flood, polite := ping(testenv.FloodAddress, "0.005", "500"), ping(testenv.PoliteAddress, "0.125", "30")
			expectLimited(t, flood(), polite(), 10, 100)
		})
	}
}

func TestIperfGetsItsLimit(t *testing.T) {
	const payload = 100
	for _, mode := range modes {
		t.Run(mode, func(t *testing.T) {
			server, client := testenv.NewPair(t)
			limiter := testenv.NewLimiter(server)
			// UDP only, since iperf3 reports over a TCP connection from the same source.
			limiter.Run("rule", "set", "udp", "--protocol", "udp", "--rate", "1000/s", "--burst", "2000")
			limiter.Run("attach", "eth0", "--mode", mode)

			iperf := func(source, port string, perSecond int) func() run {
				server.Start(exec.Command("iperf3", "-s", "-1", "-p", port, "--forceflush")).WaitFor(t, "listening")
				process := client.Start(exec.Command("iperf3", "-c", testenv.ServerAddress, "-p", port, "-B", source,
					"-u", "-t", "3", "-l", fmt.Sprint(payload), "-b", fmt.Sprint(8*payload*perSecond), "-w", "400K", "--json"))
				return func() run {
					type sum struct{ Bytes, Seconds float64 }
					var report struct {
						End struct {
							Sent     sum `json:"sum_sent"`
							Received sum `json:"sum_received"`
						}
					}
					testenv.Check(t, json.Unmarshal([]byte(process.Succeed(t).Stdout), &report))
					return run{report.End.Sent.Bytes / payload, report.End.Received.Bytes / payload, report.End.Sent.Seconds}
				}
			}
			flood, polite := iperf(testenv.FloodAddress, "5201", 10_000), iperf(testenv.PoliteAddress, "5202", 100)
			expectLimited(t, flood(), polite(), 1000, 2000)
		})
	}
}
