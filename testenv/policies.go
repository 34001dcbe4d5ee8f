package testenv

import (
	"fmt"
	"net/netip"
	"strings"
)

// FirstPort is the UDP port of the first rule of PortRules.
const FirstPort = 1000

// PortRules returns a policy whose rules each limit one UDP port, from FirstPort up.
func PortRules(count int, rate string) string {
	return Rules(count, func(n int) string {
		return fmt.Sprintf("rate: %s, match: {protocol: udp, ports: [%d]}", rate, FirstPort+n)
	})
}

// Rules returns a policy of rules named r0, r1 and so on, with the keys that the function gives.
func Rules(count int, keys func(n int) string) string {
	var document strings.Builder
	document.WriteString("version: 1\nrules:\n")
	for n := range count {
		fmt.Fprintf(&document, "  - {name: r%d, %s}\n", n, keys(n))
	}
	return document.String()
}

// Pool returns a policy of one pool, named orders, with these keys besides.
func Pool(keys string, backends ...netip.AddrPort) string {
	quoted := make([]string, len(backends))
	for i, backend := range backends {
		quoted[i] = fmt.Sprintf("%q", backend)
	}
	return "pools: [{name: orders, backends: [" + strings.Join(quoted, ", ") + "], " + keys + "}]"
}
