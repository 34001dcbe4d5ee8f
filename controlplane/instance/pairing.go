package instance

import (
	"bytes"
	"fmt"
	"time"

	"xdplimit/controlplane/store"
	"xdplimit/loader"
)

// A slip in --state-dir or --pin-dir pairs the halves of two instances. These checks keep that
// from publishing one's policy on the other's interfaces, or from doing nothing and reporting success.

// checkStateDir refuses pins that were published from another state directory, unless this is its copy.
func (i Instance) checkStateDir(k *kernel) error {
	if k.manifest == nil || k.manifest.StateDir.Is(i.Store.Identity()) {
		return nil
	}
	if file, _ := i.Store.Read(); bytes.Equal(file, k.manifest.State) {
		return nil
	}
	return fmt.Errorf("%s is running the policy from %s, not %s: give that as --state-dir, or choose another --pin-dir",
		i.Pins, k.manifest.StateDir.Path, i.Store)
}

// checkPinDir refuses an empty pin directory while a stored interface runs the program.
func (i Instance) checkPinDir(k *kernel, state store.State) error {
	// A link ends a few milliseconds after its pin is removed.
	deadline := time.Now().Add(300 * time.Millisecond)
	for _, wanted := range state.Interfaces {
		for k.empty && loader.RunsProgram(wanted.Name) {
			if time.Now().After(deadline) {
				return fmt.Errorf("%s is running xdplimit, but not from %s: give the --pin-dir that it was attached with "+
					"(`ip netns exec` hides /sys/fs/bpf, and `nsenter --net` does not)", wanted.Name, i.Pins)
			}
			time.Sleep(10 * time.Millisecond)
		}
	}
	return nil
}
