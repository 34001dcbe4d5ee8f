package main

import (
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"xdplimit/testenv"
)

const mebibyte = 1 << 20

func (b *bench) daemon() {
	heading("An idle daemon that follows a policy file, after 20 scrapes")
	server, _ := testenv.NewPair(b)
	limiter := testenv.NewLimiter(server)
	pid := limiter.Daemon("--interface", "eth0", "--config", testenv.WriteFile(b, "policy.yaml", oneRule("1000/s"))).Process.Pid
	for range 20 {
		limiter.Scrape()
	}

	cpuTime := func() time.Duration {
		const schedulerClock = 2 // as clock_getcpuclockid builds it
		var used unix.Timespec
		testenv.Check(b, unix.ClockGettime(int32(^pid<<3|schedulerClock), &used))
		return time.Duration(used.Nano())
	}
	const idle = 10 * time.Second
	before := cpuTime()
	time.Sleep(idle)
	b.figure("CPU, of one core", 100*float64(cpuTime()-before)/float64(idle), "%", 0.5)

	process, err := procfs.NewProc(pid)
	testenv.Check(b, err)
	stat, err := process.Stat()
	testenv.Check(b, err)
	b.figure("resident memory", float64(stat.ResidentMemory())/mebibyte, "MiB", 30)
	b.figure("bucket table", float64(limiter.Status().Buckets.Bytes)/mebibyte, "MiB", 16)
	b.figure("all maps of the program", float64(testenv.KernelMemory(b, limiter.Program("eth0")))/mebibyte, "MiB", 0)
}
