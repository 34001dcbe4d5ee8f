package testenv

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Condition is how a Backend behaves.
type Condition string

// The conditions.
const (
	Healthy    Condition = "healthy"
	Killed     Condition = "killed"
	BlackHoled Condition = "black-holed"
	Failing    Condition = "answering 503"
	Sluggish   Condition = "slow"
)

// SluggishDelay is how long a Sluggish backend takes.
const SluggishDelay = 500 * time.Millisecond

// Backend is an HTTP server that can be made to fail. It answers with its own address.
type Backend struct {
	Address netip.AddrPort
	// Routes may be given more handlers.
	Routes *http.ServeMux
	// Connections and Requests count those that have reached it.
	Connections, Requests atomic.Int64

	host      *Host
	mutex     sync.Mutex
	condition Condition
	server    *http.Server
	sockets   map[syscall.Conn]bool
}

// NewBackend starts a healthy backend.
func (h *Host) NewBackend(address netip.AddrPort) *Backend {
	h.T.Helper()
	b := &Backend{Address: address, Routes: http.NewServeMux(), host: h, condition: Killed}
	b.Routes.HandleFunc("/", b.answer)
	b.Become(Healthy)
	h.T.Cleanup(func() { b.Become(Killed) })
	return b
}

func (b *Backend) answer(w http.ResponseWriter, r *http.Request) {
	b.Requests.Add(1)
	_, _ = io.Copy(io.Discard, r.Body)
	b.mutex.Lock()
	condition := b.condition
	b.mutex.Unlock()
	switch condition {
	case Failing:
		w.WriteHeader(http.StatusServiceUnavailable)
	case Sluggish:
		time.Sleep(SluggishDelay)
	}
	fmt.Fprint(w, b.Address)
}

// Become changes the condition, for open connections too.
func (b *Backend) Become(condition Condition) {
	b.host.T.Helper()
	b.mutex.Lock()
	was := b.condition
	b.condition = condition
	b.mutex.Unlock()

	if was == Killed && condition != Killed {
		b.listen()
	}
	b.mutex.Lock()
	for socket := range b.sockets {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { afflict(int(fd), condition) }) // a closed one needs nothing
		}
	}
	b.mutex.Unlock()
	if condition == Killed {
		b.server.Close()
	}
}

func (b *Backend) listen() {
	b.host.T.Helper()
	var listener *net.TCPListener
	b.host.Do(func() (err error) {
		config := net.ListenConfig{}
		config.SetMultipathTCP(false)
		created, err := config.Listen(context.Background(), "tcp", b.Address.String())
		listener, _ = created.(*net.TCPListener)
		return err
	})
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.sockets = map[syscall.Conn]bool{listener: true}
	b.server = &http.Server{Handler: b.Routes, ConnState: b.track}
	go func(server *http.Server) { _ = server.Serve(listener) }(b.server)
}

func (b *Backend) track(conn net.Conn, state http.ConnState) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	switch socket, _ := conn.(syscall.Conn); state {
	case http.StateNew:
		b.Connections.Add(1)
		b.sockets[socket] = true
	case http.StateClosed, http.StateHijacked:
		delete(b.sockets, socket)
	}
}

// Open returns how many connections are open.
func (b *Backend) Open() int {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return len(b.sockets) - 1
}

func afflict(socket int, condition Condition) {
	if condition == BlackHoled {
		dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET}}
		_ = unix.SetsockoptSockFprog(socket, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll)
		return
	}
	_ = unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0)
	// Closing is not enough while a child that another test is starting holds a copy.
	if condition == Killed {
		_ = unix.Shutdown(socket, unix.SHUT_RDWR)
	}
}
