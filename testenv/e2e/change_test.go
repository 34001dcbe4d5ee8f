package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"xdplimit/testenv"
	"xdplimit/testenv/frame"
)

// underTraffic runs the changes while one source is shut out and another sends within its limit.
// The shut-out source gets a packet through any gap, and the other loses one to any stall.
func underTraffic(t *testing.T, mode string, changes func(limiter testenv.Limiter)) {
	t.Helper()
	server, client := testenv.NewPair(t)
	limiter, sink := testenv.NewLimiter(server), server.NewSink()
	limiter.Apply(`rules:
  - {name: slow, rate: 10/h, match: {sources: [` + testenv.FloodAddress + `]}}
  - {name: default, rate: 100k/s}`)
	limiter.Run("attach", "eth0", "--mode", mode)
	link := linkOf(t, server, "eth0")

	const perSecond, most = 2000, 2000 * 300
	flood, polite := client.Send(testenv.FloodAddress, perSecond, most), client.Send(testenv.PoliteAddress, perSecond, most)
	changes(limiter)
	floodSent, politeSent := flood.Stop(), polite.Stop()

	received, status := sink.Take(), limiter.Status()
	expect(t, "received from the shut-out source", received[testenv.FloodAddress], 10)
	expect(t, "received from the polite source", received[testenv.PoliteAddress], politeSent)
	expect(t, "counted as passed", status.Interfaces[0].Passed, uint64(politeSent+10))
	expect(t, "counted as dropped", status.Interfaces[0].Dropped, uint64(floodSent-10))
	expect(t, "link", linkOf(t, server, "eth0"), link)
}

func TestHundredChangesUnderTrafficLoseNothing(t *testing.T) {
	t.Parallel()
	for _, mode := range modes {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			underTraffic(t, mode, func(limiter testenv.Limiter) {
				limiter.Daemon()
				last := map[string]float64{}
				for n := range 100 {
					switch n % 4 {
					case 0:
						limiter.Run("rule", "set", "extra", "--per", "all", "--rate", "1M/s", "--before", "slow")
					case 2:
						limiter.Run("rule", "delete", "extra")
					default:
						limiter.Run("rule", "set", "default", "--rate", fmt.Sprintf("%d/s", 100_000+n))
					}
					now := samples(t, limiter.Scrape())
					for series, before := range last {
						if after, present := now[series]; strings.Contains(series, "_total") && present && after < before {
							t.Fatalf("%s fell from %v to %v", series, before, after)
						}
					}
					last = now
				}
			})
		})
	}
}

// buildNewer returns a binary of another version, whose program is compiled differently too.
func buildNewer(t *testing.T) string {
	t.Helper()
	dir := testenv.TempDir(t)
	object, binary := filepath.Join(dir, "newer.o"), filepath.Join(dir, "xdplimit")
	testenv.NewHost(t).Run("clang-19", "-target", "bpfel", "@"+repositoryFile("bpf", "compile_flags.txt"), "-O3", "-mcpu=v2",
		"-c", repositoryFile("bpf", "xdplimit.c"), "-o", object)
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {repositoryFile("bpf", "xdplimit_bpfel.o"): object}})
	testenv.Check(t, err)
	testenv.Check(t, testenv.Go(nil, "build", "-overlay", testenv.WriteFile(t, "overlay.json", string(overlay)),
		"-ldflags", "-X main.buildVersion=newer", "-o", binary, "xdplimit/cmd/xdplimit"))
	return binary
}

// Field report 11.
func TestRestartAndUpgradeLeaveNoGap(t *testing.T) {
	t.Parallel()
	binary := buildNewer(t)
	for _, mode := range modes {
		underTraffic(t, mode, func(limiter testenv.Limiter) {
			first := limiter.Host.ProgramOn("eth0")
			limiter.Daemon("--interface", "eth0").Stop(os.Kill)
			expect(t, "exit code on SIGINT", limiter.Daemon().Stop(os.Interrupt).Code, 0)
			expect(t, "program after restarts", limiter.Host.ProgramOn("eth0"), first)

			newer := limiter
			newer.Command = []string{binary}
			expectText(t, newer.Run("status").Stdout, "the next change or daemon start replaces it")
			newer.Daemon().Stop(os.Kill)
			expect(t, "version after the upgrade", limiter.Status().Version, "newer")
			expect(t, "program replaced", limiter.Host.ProgramOn("eth0") != first, true)

			limiter.Run("attach", "eth0")
			expect(t, "rolled back", limiter.Status().Version != "newer", true)
		})
	}
}

func TestNewRateTakesEffectAtOnceWithOneBurst(t *testing.T) {
	t.Parallel()
	for _, per := range []string{"source", "all"} {
		x := newTapped(t)
		x.Run("rule", "set", "limit", "--per", per, "--rate", "1/h", "--burst", "10")
		x.Run("attach", "tap0")
		expect(t, "first burst", x.Offer(alice, 50), 10)

		x.Run("rule", "set", "limit", "--protocol", "udp", "--rate", "24/d")
		x.Run("rule", "set", "other", "--rate", "1M/s", "--before", "limit")
		expect(t, "after changes that leave the rate alone", x.Offer(alice, 50), 0)

		x.Run("rule", "set", "limit", "--rate", "2/h", "--burst", "3")
		expect(t, "after a new rate", x.Offer(alice, 50), 3)
		x.Run("rule", "set", "limit", "--rate", "1/h", "--burst", "10")
		expect(t, "back at the first rate", x.Offer(alice, 50), 10)
		x.Run("rule", "set", "limit", "--rate", "1M/s", "--unset", "burst")
		expect(t, "after a generous rate", x.Offer(alice, 50), 50)
	}
}

func TestResizingTheTableKeepsDebts(t *testing.T) {
	t.Parallel()
	x := newLimited(t)
	const sources = 100
	offerAll := func() (passed int) {
		for n := range sources {
			passed += x.Offer(frame.Packet{Source: frame.Nth(n)}, 6)
		}
		return passed
	}
	expect(t, "first bursts", offerAll(), 5*sources)
	for memory, bytes := range map[string]uint32{"64MiB": 64 << 20, "1MiB": 1 << 20} {
		x.Run("attach", "tap0", "--memory", memory)
		expect(t, "passed in "+memory, offerAll(), 0)
		expect(t, "size", x.Status().Buckets.Bytes, bytes)
	}
	expectText(t, x.Apply("rules: [{name: default, rate: 5/h}]").Stdout, "edits to: --memory\n")
}

func TestRepeatingACommandChangesNothing(t *testing.T) {
	t.Parallel()
	x := newTapped(t)
	file := testenv.WriteFile(t, "policy.yaml", "rules: [{name: a, rate: 5/h}, {name: b, rate: 6/h}]")
	for _, command := range []string{
		"rule set early --rate 1/s", "attach tap0 --rate 5/s --burst 7", "rule set dns --ports 53 --rate 1k/s --before early",
		"apply -f " + file, "rule delete b", "detach tap0", "attach tap0 --mode generic", "detach --all",
	} {
		expect(t, command+" says unchanged at first", strings.Contains(x.Run(strings.Fields(command)...).Stdout, "unchanged"), false)
		program, state := x.Host.ProgramOn("tap0"), readFile(t, stateFile(x.Limiter))
		expectText(t, x.Run(strings.Fields(command)...).Stdout, "unchanged")
		expect(t, "program", x.Host.ProgramOn("tap0"), program)
		expect(t, "state", readFile(t, stateFile(x.Limiter)), state)
	}
}

func TestApplyNamesTheEditsThatItOverwrites(t *testing.T) {
	t.Parallel()
	x := newTapped(t)
	const document = "rules: [{name: tuned, rate: 1/s}, {name: gone, rate: 1/s}, {name: reverted, rate: 1/s}, {name: other, rate: 1/s}]"
	x.Apply(document)
	for _, command := range []string{"set tuned --rate 2/s", "delete gone", "set added --rate 1/s", "set reverted --rate 2/s", "set reverted --rate 1/s"} {
		x.Run(strings.Fields("rule " + command)...)
	}
	expectText(t, x.Apply(strings.Replace(document, "other, rate: 1", "other, rate: 9", 1)).Stdout, "edits to: added, gone, tuned\n")
	expect(t, "a second apply", x.Apply(document).Stdout, "applied 4 rules\n")
	x.Run("rule", "set", "gone", "--before", "tuned")
	expectText(t, x.Apply(document).Stdout, "edits to: gone, tuned\n")
}

func TestPolicyShowRoundTrips(t *testing.T) {
	t.Parallel()
	x := newTapped(t)
	x.Run("--state-dir", x.StateDir, "rule", "--pin-dir="+x.PinDir, "set", "--protocol", "tcp", "web", "--ports", "80,8000-8100", "--ports", "443",
		"--sources", "10.0.0.0/8,::/0", "--except", "10.1.1.1", "--new", "--rate", "10MB/s", "--burst", "64KiB", "--prefix-ipv6", "56", "--dry-run")
	expectText(t, x.Run("rule", "list").Stdout, "10MB/s", "65536B", "source /32 /56", "dry-run", "tcp ports 80,8000-8100,443 from 10.0.0.0/8,::/0 except 10.1.1.1 new")
	for _, args := range [][]string{{"policy", "show"}, {"policy", "show", "--json"}} {
		expectText(t, x.Apply(x.Run(args...).Stdout).Stdout, "unchanged")
	}
}

func TestConcurrentWritersLoseNoChange(t *testing.T) {
	t.Parallel()
	x := newLimited(t)
	var writers []*testenv.Process
	for n := range 20 {
		writers = append(writers, x.Start("rule", "set", fmt.Sprint("r", n), "--ports", fmt.Sprint(100+n), "--rate", "2/h"))
	}
	for _, writer := range writers {
		writer.Succeed(t)
	}
	for n := range 20 {
		expect(t, fmt.Sprint("passed under rule ", n), x.Offer(frame.Packet{Source: frame.Nth(n), Port: uint16(100 + n)}, 4), 2)
	}
}
