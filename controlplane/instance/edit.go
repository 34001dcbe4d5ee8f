package instance

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"

	"xdplimit/controlplane/discovery"
	"xdplimit/controlplane/policy"
)

// Edit returns a changed copy of a policy.
type Edit func(policy.Policy) (policy.Policy, error)

// Edit changes the policy, and remembers which rules no longer come from a file.
func (i Instance) Edit(edit Edit) (Result, error) {
	return i.change(refuseDamage, func(c *change) error { return c.edit(edit) })
}

func (c *change) edit(edit Edit) error {
	before := c.next.Policy
	after, err := edit(before)
	if err != nil {
		return err
	}
	edited := slices.Concat(c.next.Edited, before.Edits(after))
	slices.Sort(edited)
	c.next.Policy, c.next.Edited = after, slices.Compact(edited)
	return nil
}

// Apply replaces the policy, and returns the rules whose command-line edits that undid.
func (i Instance) Apply(p policy.Policy) (result Result, overwritten []string, err error) {
	found := i.discover(p)
	result, err = i.change(replaceDamage, func(c *change) error {
		overwritten = c.apply(p, found)
		return nil
	})
	return result, overwritten, err
}

// discover comes before the lock, since DNS may be slow.
func (i Instance) discover(p policy.Policy) discovery.Found {
	found, errs := discovery.Look(context.Background(), p.Pools)
	for _, err := range errs {
		i.Warn(err.Error())
	}
	return found
}

func (c *change) apply(p policy.Policy, found discovery.Found) (overwritten []string) {
	c.next.Found = c.next.Found.Updated(found, p.Pools)
	changed := c.next.Policy.Edits(p)
	overwritten = slices.DeleteFunc(changed, func(name string) bool { return !slices.Contains(c.next.Edited, name) })
	c.next.Policy, c.next.Edited = p, nil
	return overwritten
}

// Config is the daemon's policy file. The zero value is none.
type Config struct {
	Path     string
	Contents []byte
	// Force applies the file even if it is the copy that was last applied, and so undoes edits.
	Force bool
}

// ApplyConfig is Apply for the daemon's file, if that differs from the copy last applied.
func (i Instance) ApplyConfig(config Config) (result Result, overwritten []string, err error) {
	// A fault in the file matters only if the file is to be applied.
	p, invalid := policy.Parse(config.Path, config.Contents)
	found := i.discover(p)
	result, err = i.change(damagePolicy(config.Path != ""), func(c *change) (err error) {
		c.next.Config.Path = config.Path
		if config.Path == "" || !config.Force && c.next.Config.FileDigest == digestOf(config.Contents) {
			return nil
		}
		if invalid != nil {
			return invalid
		}
		overwritten = c.apply(p, found)
		c.next.Config.FileDigest = digestOf(config.Contents)
		c.next.Config.PolicyDigest, err = policyDigest(p)
		return err
	})
	return result, overwritten, err
}

func digestOf(contents []byte) string {
	sum := sha256.Sum256(contents)
	return hex.EncodeToString(sum[:])
}

func policyDigest(p policy.Policy) (string, error) {
	encoded, err := json.Marshal(p)
	if err != nil {
		return "", fmt.Errorf("encode policy: %w", err)
	}
	return digestOf(encoded), nil
}
