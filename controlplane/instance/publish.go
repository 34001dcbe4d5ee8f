package instance

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"

	"xdplimit/bpf"
	"xdplimit/controlplane/compile"
	"xdplimit/loader"
	"xdplimit/maps"
)

// publish stores the state file and makes the kernel follow it. Everything that the kernel or a
// driver may refuse comes before the store, and the manifest comes last: until it agrees with the
// state file and the links, the next command knows to publish again.
func (c *change) publish(file []byte) error {
	next, err := c.nextManifest(file)
	if err != nil {
		return err
	}
	machine, err := maps.ThisMachine()
	if err != nil {
		return err
	}
	target := maps.Target{Machine: machine, BucketBytes: c.next.Policy.Memory.Bytes()}
	image := compile.Tables(c.next.Policy, next.Interfaces, next.Slots, next.Secret).Encode(target)
	digest := sha256.Sum256(slices.Concat([]byte(c.Version), bpf.Digest(), image.Digest()))
	next.Digest = digest[:]

	state, unpinned, err := c.openState(target)
	if err != nil {
		return err
	}
	defer state.Close()

	if len(unpinned) == 0 && len(c.joining) == 0 && c.manifest != nil &&
		bytes.Equal(c.manifest.Digest, next.Digest) && c.runsOnly(c.manifest.Program) {
		if err := c.store(file); err != nil || c.isSettled(file) {
			return err
		}
		return c.writeManifest(next)
	}

	program, err := c.loadProgram(image, state, next)
	if err != nil {
		return err
	}
	defer program.Close()
	running := slices.Clone(c.links)
	if err := c.join(program, next); err != nil {
		return err
	}
	if err := c.store(file); err != nil {
		return err
	}
	if err := c.swap(running, program); err != nil {
		return err
	}

	unpinned[loader.ProgramPin] = program
	for pin, object := range unpinned {
		if err := c.Pins.Put(pin, object); err != nil {
			return err
		}
	}
	c.changed = true
	return c.writeManifest(next)
}

func (c *change) nextManifest(file []byte) (*manifest, error) {
	var next manifest
	if c.manifest != nil {
		next = *c.manifest
	} else {
		created, err := c.Pins.Create()
		if err != nil {
			return nil, err
		}
		if c.empty {
			c.undo = append(c.undo, func() error { return c.Pins.Clear(created) })
		}
		next = manifest{Layout: layout, OwnsDir: created}
		rand.Read(next.Secret[:])
	}
	if !c.elsewhere {
		var err error
		if next.Namespace, err = loader.NetworkNamespace(); err != nil {
			return nil, err
		}
	}

	next.Version, next.State, next.Interfaces = c.Version, file, nil
	for _, wanted := range c.next.Interfaces {
		next.Interfaces = append(next.Interfaces, compile.Interface{Name: wanted.Name, Indexes: c.indexesFor(wanted.Name)})
	}
	next.Slots = next.Slots.Next(c.next.Policy, next.Interfaces)
	return &next, nil
}

// indexesFor returns the ifindexes that the interface's packets will carry.
func (c *change) indexesFor(name string) []int {
	for _, j := range c.joining {
		if j.device.Name == name {
			return j.device.Indexes()
		}
	}
	l := c.live(name)
	if l == nil {
		return nil
	}
	known := c.manifest.indexesOf(name)
	if !c.elsewhere {
		if device, err := loader.FindDevice(name); err == nil {
			known = device.Indexes()
		}
	}
	if len(known) > 0 && known[0] == l.Index {
		return known
	}
	return []int{l.Index}
}

// openState opens the pinned maps. Those that are missing or must change size are new, and yet to be pinned.
func (c *change) openState(target maps.Target) (state loader.State, unpinned map[loader.Pin]loader.Pinnable, err error) {
	defer func() {
		if err != nil {
			state.Close()
		}
	}()
	if state.Counters, err = c.openCounters(target.Machine); err != nil {
		return state, nil, err
	}
	if state.Buckets, err = c.openBuckets(); err != nil {
		return state, nil, err
	}

	unpinned = map[loader.Pin]loader.Pinnable{}
	if state.Counters.Map == nil {
		if state.Counters, err = maps.NewCounters(target.Machine); err != nil {
			return state, nil, loader.Explain(err)
		}
		unpinned[loader.CountersPin] = state.Counters
	}
	switch old := state.Buckets; {
	case old.Map == nil:
		state.Buckets, err = maps.NewBuckets(target.BucketBytes)
	case old.Size() != target.BucketBytes:
		state.Buckets, err = old.Resized(target.BucketBytes)
		old.Close()
	default:
		return state, unpinned, nil
	}
	if err != nil {
		return state, nil, loader.Explain(err)
	}
	unpinned[loader.BucketsPin] = state.Buckets
	return state, unpinned, nil
}

func (c *change) loadProgram(image maps.Image, state loader.State, next *manifest) (*ebpf.Program, error) {
	err := errors.Join(
		state.Counters.Reset(next.Slots.Interfaces.Fresh, next.Slots.Rules.Fresh),
		state.Buckets.ResetShared(next.Slots.Shared.Fresh))
	if err != nil {
		return nil, err
	}
	program, err := loader.Load(image, state)
	if err != nil {
		return nil, err
	}
	info, err := program.Info()
	if err != nil {
		program.Close()
		return nil, fmt.Errorf("identify the program: %w", err)
	}
	next.Program, _ = info.ID()
	return program, nil
}

// join attaches the new devices.
func (c *change) join(program *ebpf.Program, next *manifest) error {
	for _, j := range c.joining {
		l, warning, err := loader.Attach(j.device, j.mode, program)
		if err != nil && j.optional {
			c.Warn(err.Error())
			continue
		} else if err != nil {
			return err
		}
		if warning != "" {
			c.Warn(warning)
		}

		// A namesake has taken the place of a device that was renamed or moved.
		if former := c.live(l.Interface); former != nil {
			err = c.Pins.Detach(former)
		}
		l.Program, c.links = next.Program, slices.Insert(c.links, 0, l)
		c.undo = append(c.undo, func() error { return c.Pins.Detach(l) })
		if err == nil {
			err = c.Pins.Keep(l)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// swap moves the links to the program. Each packet meets one whole program or the other.
func (c *change) swap(links loader.Links, program *ebpf.Program) error {
	for _, l := range links {
		if !l.Live() {
			continue
		}
		if err := l.Update(program); err != nil {
			return err
		}
		c.undo = append(c.undo, func() error {
			previous, err := c.Pins.Program()
			if err != nil {
				return err
			}
			defer previous.Close()
			return l.Update(previous)
		})
	}
	return nil
}
