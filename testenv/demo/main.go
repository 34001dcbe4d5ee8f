// Command demo shows xdplimit at work between two test hosts of its own.
package main

import (
	"fmt"
	"strings"

	"xdplimit/testenv"
)

const (
	seconds    = 3
	floodRate  = 10_000
	politeRate = 100
)

type demo struct {
	client  *testenv.Host
	limiter testenv.Limiter
	sink    *testenv.Sink
}

func main() {
	testenv.Isolate()
	script := &testenv.Script{}
	defer script.Close()
	server, client := testenv.NewPair(script)
	d := demo{client, testenv.NewLimiter(server), server.NewSink()}

	scene("Limit every source. One client floods the server, and one is polite.")
	d.run("attach", "eth0", "--rate", "1000/s")
	d.traffic(func() {})

	scene("Lower the rate while the traffic flows.")
	d.traffic(func() { d.run("rule", "set", "default", "--rate", "200/s") })

	scene("No process has been running: the kernel holds the rules and the counters.")
	d.run("status")

	scene("The daemon serves them to Prometheus.")
	fmt.Println("$ xdplimit daemon &\n$ curl -s " + testenv.MetricsAddress + "/metrics | grep packets_total")
	daemon := d.limiter.Daemon()
	for line := range strings.Lines(d.limiter.Scrape()) {
		if strings.HasPrefix(line, "xdplimit_") && strings.Contains(line, "packets_total") && !strings.HasSuffix(line, " 0\n") {
			fmt.Print(line)
		}
	}

	scene("Break the circuit. A backend on the server starts to answer 503.")
	d.breaker(daemon)

	scene("Detach.")
	d.run("detach", "eth0")
}

func scene(title string) {
	fmt.Printf("\n== %s\n", title)
}

func (d demo) run(args ...string) {
	fmt.Println("$ xdplimit", strings.Join(args, " "))
	output := d.limiter.Run(args...)
	fmt.Print(output.Stdout, output.Stderr)
}

// traffic sends from both clients, calls meanwhile, and prints what the server received.
func (d demo) traffic(meanwhile func()) {
	flood := d.client.Send(testenv.FloodAddress, floodRate, seconds*floodRate)
	polite := d.client.Send(testenv.PoliteAddress, politeRate, seconds*politeRate)
	meanwhile()
	floodSent, politeSent := flood.Wait(), polite.Wait()
	received := d.sink.Take()

	fmt.Printf("\n  over %d s          sent  received\n", seconds)
	fmt.Printf("  flooding client %6d %9d\n", floodSent, received[testenv.FloodAddress])
	fmt.Printf("  polite client   %6d %9d\n", politeSent, received[testenv.PoliteAddress])
	if received[testenv.PoliteAddress] != politeSent || received[testenv.FloodAddress] > floodSent/2 {
		d.client.T.Fatalf("the limit did not work")
	}
}
