// Package e2e tests the real binary on the real kernel, between test hosts.
package e2e

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"xdplimit/testenv"
	"xdplimit/testenv/frame"
)

func TestMain(m *testing.M) {
	testenv.Isolate()
	os.Exit(m.Run())
}

var (
	alice = frame.From("198.51.100.1")
	bob   = frame.From("198.51.100.2")
	modes = []string{"native", "generic"}
)

// tapped is a host with a tap named tap0, and an instance that is not attached yet.
type tapped struct {
	testenv.Limiter
	*testenv.Tap
	t *testing.T
	// strangers counts the sources that expectBurst has used up.
	strangers *int
}

func newTapped(t *testing.T) tapped {
	t.Helper()
	host := testenv.NewHost(t)
	return tapped{testenv.NewLimiter(host), host.NewTap("tap0"), t, new(int)}
}

// newLimited returns a tapped host on which each source gets five packets.
func newLimited(t *testing.T) tapped {
	t.Helper()
	x := newTapped(t)
	x.Run("attach", "tap0", "--rate", "5/h")
	return x
}

// burstOfStranger returns how many of 20 packets from a new source pass.
func (x tapped) burstOfStranger() int {
	x.t.Helper()
	*x.strangers++
	return x.Offer(frame.Packet{Source: frame.Nth(*x.strangers)}, 20)
}

func (x tapped) expectBurst(want int) {
	x.t.Helper()
	expect(x.t, "passed from a new source", x.burstOfStranger(), want)
}

func expect[V comparable](t *testing.T, what string, got, want V) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func expectText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

// expectError checks that a command failed with one line that has these parts, and no result.
func expectError(t *testing.T, process *testenv.Process, code int, parts ...string) {
	t.Helper()
	output := process.Finish()
	if output.Code != code || output.Stdout != "" || strings.Count(output.Stderr, "\n") != 1 {
		t.Errorf("%v: got %+v, want exit %d and one line of error", process.Cmd, output, code)
	}
	expectText(t, output.Stderr, parts...)
}

func expectMissing(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s exists (%v)", path, err)
	}
}

// under returns the instance with its commands run by a wrapper.
func under(l testenv.Limiter, wrapper ...string) testenv.Limiter {
	l.Command = slices.Concat(wrapper, l.Command)
	return l
}

func stateFile(l testenv.Limiter) string {
	return filepath.Join(l.StateDir, "state.json")
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	contents, err := os.ReadFile(path)
	testenv.Check(t, err)
	return string(contents)
}

// linkOf returns the id of the link that runs the interface's program.
func linkOf(t *testing.T, host *testenv.Host, name string) link.ID {
	t.Helper()
	program := ebpf.ProgramID(host.ProgramOn(name))
	var links link.Iterator
	defer links.Close()
	for links.Next() {
		if info, err := links.Link.Info(); err == nil && info.Program == program {
			return info.ID
		}
	}
	t.Fatalf("no link on %s (%v)", name, links.Err())
	return 0
}

// samples returns a scrape's values by series.
func samples(t *testing.T, scrape string) map[string]float64 {
	t.Helper()
	values := map[string]float64{}
	for line := range strings.Lines(scrape) {
		if series, text, _ := strings.Cut(strings.TrimSpace(line), " "); series != "#" {
			value, err := strconv.ParseFloat(text, 64)
			testenv.Check(t, err)
			values[series] = value
		}
	}
	return values
}

func repositoryFile(parts ...string) string {
	return filepath.Join(append([]string{"..", ".."}, parts...)...)
}
