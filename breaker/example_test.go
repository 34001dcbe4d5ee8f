package breaker_test

import (
	"fmt"
	"log"
	"time"

	"xdplimit/breaker"
)

func Example() {
	now := time.Unix(0, 0)
	pool, err := breaker.NewPool(breaker.DefaultConfig(), func() time.Time { return now })
	if err != nil {
		log.Fatal(err)
	}
	pool.SetBackends([]string{"192.0.2.11:8080", "192.0.2.12:8080"})
	backend := pool.Backend("192.0.2.11:8080")

	// One call a second, to a backend that is down for the first twenty.
	for second := range 60 {
		now = time.Unix(int64(second), 0)
		pool.Advance()
		if generation, ok := backend.Allow(); ok {
			outcome := breaker.Success
			if second < 20 {
				outcome = breaker.Failure
			}
			backend.Record(generation, outcome, 1)
		}
		for _, transition := range pool.Transitions() {
			fmt.Printf("%ds %v: %s\n", second, transition.To, transition.Evidence)
		}
	}
	// Output:
	// 4s open: 5 errors in a row
	// 34s half-open: admitting probes
	// 43s recovering: 10 of 10 probes succeeded
	// 48s recovering: admitting 50% of calls
	// 53s closed: admitting all calls
}
