package testenv

import (
	"os"
	"os/exec"
	"strings"
	"sync"
)

// Process is a program running on a host. It is killed when the test ends.
type Process struct {
	*exec.Cmd
	stdout, stderr buffer
	exited         chan struct{}
}

// Output is what a process has written, and its exit code once it has ended.
type Output struct {
	Stdout, Stderr string
	Code           int
}

type buffer struct {
	sync.Mutex
	text strings.Builder
}

func (b *buffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.text.Write(p)
}

func (b *buffer) String() string {
	b.Lock()
	defer b.Unlock()
	return b.text.String()
}

// Start starts the command on the host.
func (h *Host) Start(command *exec.Cmd) *Process {
	h.T.Helper()
	p := &Process{Cmd: command, exited: make(chan struct{})}
	p.Stdout, p.Stderr = &p.stdout, &p.stderr
	h.Do(command.Start)
	go func() {
		_ = command.Wait() // Output has the exit code
		close(p.exited)
	}()
	h.T.Cleanup(func() { p.Stop(os.Kill) })
	return p
}

// Run runs a program on the host, and fails unless it succeeds.
func (h *Host) Run(program string, args ...string) string {
	h.T.Helper()
	return h.Start(exec.Command(program, args...)).Succeed(h.T).Stdout
}

// Output returns what the process has written so far. Code is -1 until it has exited.
func (p *Process) Output() Output {
	code := -1
	select {
	case <-p.exited:
		code = p.ProcessState.ExitCode()
	default:
	}
	return Output{p.stdout.String(), p.stderr.String(), code}
}

// Finish waits for the process to end.
func (p *Process) Finish() Output {
	<-p.exited
	return p.Output()
}

// Succeed is Finish that fails unless the exit code is zero.
func (p *Process) Succeed(t T) Output {
	t.Helper()
	output := p.Finish()
	if output.Code != 0 {
		t.Fatalf("%v: exit %d\n%s%s", p.Cmd, output.Code, output.Stdout, output.Stderr)
	}
	return output
}

// Stop signals the process and waits for it to end.
func (p *Process) Stop(signal os.Signal) Output {
	_ = p.Process.Signal(signal) // it may have ended already
	return p.Finish()
}

// WaitFor waits until the process has written the text.
func (p *Process) WaitFor(t T, text string) {
	t.Helper()
	Eventually(t, p.String()+" says "+text, func() bool {
		t.Helper()
		output := p.Output()
		said := strings.Contains(output.Stdout+output.Stderr, text)
		if !said && output.Code >= 0 {
			t.Fatalf("%v: exit %d before %q\n%s%s", p.Cmd, output.Code, text, output.Stdout, output.Stderr)
		}
		return said
	})
}
