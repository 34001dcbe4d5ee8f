package e2e

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"

	"xdplimit/testenv"
)

func TestPrometheusScrapesWhatTheClientsSent(t *testing.T) {
	t.Parallel()
	server, client := testenv.NewPair(t)
	limiter, sink := testenv.NewLimiter(server), server.NewSink()
	limiter.Daemon("--interface", "eth0", "--config", testenv.WriteFile(t, "policy.yaml",
		"rules: [{name: trial, rate: 1/h, dry-run: true}, {name: default, rate: 500/s}]"))
	server.Start(exec.Command("prometheus", "--web.listen-address=127.0.0.1:9090", "--storage.tsdb.path="+testenv.TempDir(t),
		"--config.file="+testenv.WriteFile(t, "prometheus.yml",
			"scrape_configs: [{job_name: xdplimit, scrape_interval: 500ms, static_configs: [{targets: ['"+testenv.MetricsAddress+"']}]}]")))

	flood, polite := client.Send(testenv.FloodAddress, 5000, 5000), client.Send(testenv.PoliteAddress, 100, 100)
	sent := flood.Wait() + polite.Wait()
	counts := sink.Take()
	received := counts[testenv.FloodAddress] + counts[testenv.PoliteAddress]
	if received < 600 || received == sent {
		t.Fatalf("received %v of %d", counts, sent)
	}

	query := func(expression string) string {
		var answer struct {
			Data struct {
				Result []struct{ Value [2]json.Number }
			}
		}
		body, err := server.Get("http://127.0.0.1:9090/api/v1/query?query=" + url.QueryEscape(expression))
		if err != nil || json.Unmarshal([]byte(body), &answer) != nil || len(answer.Data.Result) != 1 {
			return fmt.Sprint(body, err)
		}
		return answer.Data.Result[0].Value[1].String()
	}
	testenv.Eventually(t, "Prometheus has every packet", func() bool { return query("sum(xdplimit_packets_total)") == fmt.Sprint(sent) })
	for expression, want := range map[string]int{
		`sum(xdplimit_packets_total{interface="eth0",verdict="pass"})`: received,
		`xdplimit_packets_total{verdict="drop",reason="rate-limit"}`:   sent - received,
		`sum(xdplimit_bytes_total{verdict="pass"})`:                    64 * received,
		`sum(xdplimit_bytes_total{verdict="drop"})`:                    64 * (sent - received),
		`xdplimit_rule_packets_total{rule="default",verdict="pass"}`:   received,
		`xdplimit_rule_packets_total{rule="default",verdict="drop"}`:   sent - received,
		`xdplimit_rule_would_drop_packets_total{rule="trial"}`:         sent - 2,
		`xdplimit_rule_rate{rule="default",unit="packets"}`:            500,
	} {
		expect(t, expression, query(expression), fmt.Sprint(want))
	}

	expectCleanMetrics(t, limiter)
	expect(t, "a client's address is in the metrics", strings.Contains(limiter.Scrape(), "192.0.2."), false)
	if _, err := client.Get("http://" + testenv.ServerAddress + ":9473/metrics"); err == nil {
		t.Error("the metrics are served beyond loopback")
	}
}

func expectCleanMetrics(t *testing.T, limiter testenv.Limiter) {
	t.Helper()
	check := exec.Command("promtool", "check", "metrics")
	check.Stdin = strings.NewReader(limiter.Scrape())
	expect(t, "promtool", limiter.Host.Start(check).Finish(), testenv.Output{})
}

func TestDaemonFollowsItsFileAndKeepsLiveTuning(t *testing.T) {
	t.Parallel()
	x := newTapped(t)
	config := testenv.WriteFile(t, "policy.yaml", "rules: [{name: default, rate: 5/h}]")
	rewrite := func(document string) { testenv.Check(t, os.WriteFile(config, []byte(document), 0o600)) }
	becomes := func(burst int) {
		t.Helper()
		testenv.Eventually(t, fmt.Sprint("the burst is ", burst), func() bool { return x.Status().Rules[0].Burst == uint64(burst) })
		x.expectBurst(burst)
	}

	daemon := x.Daemon("--config", config, "--interface", "tap0")
	x.expectBurst(5)
	expect(t, "drifted at first", x.Status().Config.Drifted, false)
	expectError(t, x.Start("daemon", "--listen", "127.0.0.1:0"), 1, "already running")

	x.Run("rule", "set", "default", "--rate", "7/h")
	expectText(t, x.Run("status").Stdout, "drifted from "+config, "daemon: running")
	daemon.Stop(os.Kill)
	expect(t, "daemon running", x.Status().DaemonRunning, false)
	x.Daemon().Stop(os.Kill)
	daemon = x.Daemon("--config", config)
	x.expectBurst(7)
	expectText(t, x.Scrape(), "xdplimit_config_drifted 1")

	testenv.Check(t, daemon.Process.Signal(syscall.SIGHUP))
	becomes(5)
	daemon.WaitFor(t, "overwrote=[default]")
	expect(t, "drifted after SIGHUP", x.Status().Config.Drifted, false)

	rewrite("rules: [{name: default, rate: 9/h, colour: red}]")
	daemon.WaitFor(t, "policy.yaml:1:36")
	expectText(t, x.Scrape(), "xdplimit_config_last_reload_successful 0")
	x.expectBurst(5)

	rewrite("rules: [{name: default, rate: 9/h}]")
	becomes(9)

	daemon.Stop(syscall.SIGTERM)
	rewrite("rules: [{name: default, rate: 11/h}]")
	x.Daemon("--config", config)
	x.expectBurst(11)
}

func reboot(x tapped) {
	x.t.Helper()
	testenv.Check(x.t, os.RemoveAll(x.PinDir))
	testenv.Eventually(x.t, "the program is gone", func() bool { return x.Host.ProgramOn("tap0") == 0 })
}

func TestDaemonRestoresAfterAReboot(t *testing.T) {
	t.Parallel()
	x := newLimited(t)
	reboot(x)
	expectText(t, x.Run("status").Stdout, "not attached", "xdplimit attach tap0")
	x.Daemon().Stop(os.Kill)
	x.expectBurst(5)

	reboot(x)
	expectError(t, x.Start("daemon", "--config", testenv.WriteFile(t, "bad.yaml", "rules: 7")), 2, "bad.yaml")
	x.expectBurst(5)

	reboot(x)
	expectError(t, x.Start("daemon", "--listen", "192.0.2.1:9473"), 1, "--listen")
	x.expectBurst(5)
}

func TestDaemonReattachesADeviceThatComesBack(t *testing.T) {
	t.Parallel()
	x := newLimited(t)
	daemon := x.Daemon()
	expect(t, "first burst", x.Offer(alice, 9), 5)

	for _, restart := range []bool{false, true} {
		x.Host.Change("tap0", netlink.LinkDel)
		expect(t, "attached without a device", x.Status().Interfaces[0].Attached, false)
		expectText(t, x.Run("rule", "set", "other", "--rate", "1k/s", fmt.Sprint("--dry-run=", restart)).Stderr, "tap0 is not attached")
		if restart {
			daemon.Stop(os.Kill)
			x.Daemon("--interface", "tap0")
		}
		x.Tap = x.Host.NewTap("tap0")
		testenv.Eventually(t, "tap0 is attached again", func() bool { return x.Status().Interfaces[0].Attached })
		expect(t, "passed from the drained source", x.Offer(alice, 9), 0)
	}
	expect(t, "dropped in all", x.Status().Interfaces[0].Dropped, 22)

	x.Run("detach", "tap0")
	x.Host.NewTap("event")
	x.Scrape()
	x.expectBurst(20)
}

func TestUnprivilegedDaemonTakesOverFromRoot(t *testing.T) {
	t.Parallel()
	x := newTapped(t)
	shareWithNobody(x)
	x.Run("attach", "tap0", "--rate", "5/h")
	x.expectBurst(5)

	asNobody(x.Limiter, neededCapabilities...).Daemon("--config", testenv.WriteFile(t, "p", "rules: [{name: default, rate: 7/h}]"))
	x.expectBurst(7)
	x.Run("rule", "set", "default", "--rate", "9/h")
	x.expectBurst(9)
	expectText(t, x.Scrape(), `xdplimit_rule_packets_total{rule="default",verdict="pass"} 21`)
}
