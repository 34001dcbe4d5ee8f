package testenv

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// Client makes calls from inside a host.
type Client struct {
	Host *Host
	// Source is the address to call from, or zero for the host's choice.
	Source  netip.Addr
	Timeout time.Duration
}

// Dial connects, or for UDP binds.
func (c Client) Dial(network, address string) (conn net.Conn, err error) {
	dialer := net.Dialer{Timeout: c.Timeout}
	if c.Source.IsValid() && network == "tcp" {
		dialer.LocalAddr = &net.TCPAddr{IP: c.Source.AsSlice()}
	}
	err = c.Host.Try(func() error {
		conn, err = dialer.Dial(network, address)
		return err
	})
	return conn, err
}

// Get fetches a URL over a new connection. Any status but 200 is an error.
func (c Client) Get(url string) (string, error) {
	client := http.Client{Timeout: c.Timeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(_ context.Context, network, address string) (net.Conn, error) { return c.Dial(network, address) },
	}}
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", url, response.Status, body)
	}
	return string(body), err
}

// Get is Client.Get with no limit on time.
func (h *Host) Get(url string) (string, error) {
	return Client{Host: h}.Get(url)
}

// Injector returns a function that puts a frame on a link, addressed to the peer's interface of the same name.
func (h *Host) Injector(peer *Host, name string) func(frame []byte) {
	h.T.Helper()
	var socket int
	h.Do(func() (err error) {
		socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		return err
	})
	h.T.Cleanup(func() { unix.Close(socket) })
	mac, device := peer.Link(name).Attrs().HardwareAddr, &unix.SockaddrLinklayer{Ifindex: h.Link(name).Attrs().Index}
	return func(frame []byte) {
		copy(frame, mac)
		// A frame that the peer drops is reported as lack of buffers.
		if err := unix.Sendto(socket, frame, 0, device); !errors.Is(err, unix.ENOBUFS) {
			Check(h.T, err)
		}
	}
}
