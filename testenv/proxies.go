package testenv

import (
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
)

// StartNginx runs Debian's nginx in one process, with this inside its http block, and waits for the address.
func (h *Host) StartNginx(address, http string) *Process {
	h.T.Helper()
	config := WriteFile(h.T, "nginx.conf", `daemon off; master_process off; pid pid; events { worker_connections 4096; }
http {
	access_log off; keepalive_requests 100000000;
	client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
	`+http+`
}`)
	return h.serving(address, exec.Command("nginx", "-p", filepath.Dir(config), "-c", config, "-e", "stderr"))
}

// StartHAProxy runs Debian's HAProxy as one HTTP proxy with these further lines, and waits for the address.
func (h *Host) StartHAProxy(address, lines string, backends ...netip.AddrPort) *Process {
	h.T.Helper()
	config := fmt.Sprintf(`global
	nbthread 1
	maxconn 2000
listen proxy
	bind %s
	mode http
	balance roundrobin
	http-reuse always
	timeout client 10s
	%s
`, address, lines)
	for n, backend := range backends {
		config += fmt.Sprintf("\tserver s%d %v\n", n, backend)
	}
	return h.serving(address, exec.Command("haproxy", "-db", "-f", WriteFile(h.T, "haproxy.cfg", config)))
}

func (h *Host) serving(address string, command *exec.Cmd) *Process {
	h.T.Helper()
	process := h.Start(command)
	Eventually(h.T, command.Path+" listens", func() bool {
		if output := process.Output(); output.Code >= 0 {
			h.T.Fatalf("%v: %+v", command, output)
		}
		conn, err := Client{Host: h}.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return process
}
