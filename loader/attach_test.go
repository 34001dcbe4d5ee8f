package loader

import (
	"errors"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// refusingDriver stands in for hardware that will not run native XDP.
type refusingDriver struct {
	errno       unix.Errno
	message     string
	lroIsOption bool
}

func (d refusingDriver) attach(_ Device, _ *ebpf.Program, flags link.XDPAttachFlags) (link.Link, error) {
	if flags == link.XDPDriverMode {
		return nil, d.errno
	}
	return &link.RawLink{}, nil
}

func (d refusingDriver) reason(Device) string      { return d.message }
func (d refusingDriver) canDisableLRO(Device) bool { return d.lroIsOption }

// Field reports 1 to 4.
func TestDriverRefusalsComeWithARemedyThatCanWork(t *testing.T) {
	const lro = "Can't set XDP while host is implementing LRO/CSUM, disable LRO/CSUM first"
	for name, c := range map[string]struct {
		driver    refusingDriver
		mtu       int
		remedy    string
		fallsBack bool
	}{
		"queues":           {refusingDriver{unix.ENOMEM, "Too few free TX rings available", false}, 1500, "ethtool -L eth0", false},
		"queues, unstated": {refusingDriver{unix.EINVAL, "", false}, 1500, "ethtool -L eth0", false},
		"MTU":              {refusingDriver{unix.EINVAL, "MTU too large to enable XDP", false}, 9000, "ip link set eth0 mtu", false},
		"MTU, unstated":    {refusingDriver{unix.EINVAL, "", false}, 9000, "ip link set eth0 mtu", false},
		"LRO":              {refusingDriver{unix.EOPNOTSUPP, lro, true}, 1500, "ethtool -K eth0 lro off", true},
		"fixed LRO":        {refusingDriver{unix.EOPNOTSUPP, lro, false}, 1500, ": use --mode generic", true},
		"no support":       {refusingDriver{unix.EOPNOTSUPP, "", false}, 1500, ": use --mode generic", true},
		"no support, 9000": {refusingDriver{unix.EOPNOTSUPP, "", false}, 9000, "--mode generic", true},
	} {
		t.Run(name, func(t *testing.T) {
			device := Device{Name: "eth0", MTU: c.mtu}
			_, _, err := attach(c.driver, device, Native, nil)
			if err == nil || !strings.Contains(err.Error(), c.remedy) || !strings.Contains(err.Error(), c.driver.message) ||
				strings.Contains(err.Error(), "ethtool") != strings.Contains(c.remedy, "ethtool") {
				t.Errorf("native mode: %v", err)
			}

			l, warning, err := attach(c.driver, device, Auto, nil)
			if fellBack := err == nil && l.Mode == Generic && strings.Contains(warning, "generic"); fellBack != c.fallsBack {
				t.Errorf("auto mode: warning %q, error %v", warning, err)
			}
		})
	}
}

// Field report 10. An old kernel refuses a helper that it does not have, as this one does here.
func TestOldKernelIsNamedInOneLine(t *testing.T) {
	_, refusal := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.XDP, License: "MIT", Instructions: asm.Instructions{asm.BuiltinFunc(9999).Call(), asm.Return()},
	})
	if _, rejected := errors.AsType[*ebpf.VerifierError](refusal); !rejected {
		t.Fatalf("the verifier did not see the program: %v", refusal)
	}
	for release, want := range map[string]string{
		"5.15.0-91-generic": "needs 6.1 or later", "6.0.19": "needs 6.1 or later", "6.1.0-18-amd64": "a fault in xdplimit",
	} {
		if message := explain(refusal, release).Error(); !strings.Contains(message, want) || strings.Contains(message, "\n") {
			t.Errorf("on %s: %s", release, message)
		}
	}
}
