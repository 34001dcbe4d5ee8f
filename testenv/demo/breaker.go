package main

import (
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"xdplimit/testenv"
)

func (d demo) breaker(daemon *testenv.Process) {
	backend := d.limiter.Host.NewBackend(netip.MustParseAddrPort(testenv.ServerAddress + ":8080"))
	document := testenv.Pool("protocol: http, breaker: {open-for: 1s, half-open-probes: 3, ramp-step: 1s}", backend.Address)
	fmt.Printf("$ echo '%s' | xdplimit apply -f -\n%s", document, d.limiter.Apply(document).Stdout)
	fmt.Println("\n  calls, 20 a second: . answered   E error   - refused by the kernel")

	backend.Become(testenv.Failing)
	d.calls("failing", 15, backend)
	d.run("breaker", "list")
	backend.Become(testenv.Healthy)
	d.calls("healed", 65, backend)
	daemon.WaitFor(d.client.T, "to=closed")
	d.run("breaker", "list")
}

func (d demo) calls(label string, count int, backend *testenv.Backend) {
	fmt.Printf("\n  %-8s", label)
	for range count {
		time.Sleep(50 * time.Millisecond)
		mark := "."
		if _, err := d.client.Get("http://" + backend.Address.String()); errors.Is(err, syscall.ECONNREFUSED) {
			mark = "-"
		} else if err != nil {
			mark = "E"
		}
		fmt.Print(mark)
	}
	fmt.Print("\n\n")
}
