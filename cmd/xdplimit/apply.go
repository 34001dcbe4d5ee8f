package main

import (
	"strings"

	"github.com/urfave/cli/v2"
)

func applyCommand() *cli.Command {
	return &cli.Command{
		Name:  "apply",
		Usage: "replace the policy with a file",
		Description: "Unchanged rules keep their buckets and counters. A bad file changes nothing.\n\n" +
			"Example: xdplimit apply -f policy.yaml",
		Flags:  []cli.Flag{fileFlag()},
		Action: apply,
	}
}

func apply(c *cli.Context) error {
	p, err := policyFromFile(c)
	if err != nil {
		return err
	}
	result, overwritten, err := instanceOf(c).Apply(p)
	if err != nil {
		return err
	}
	lines := []string{"the policy has " + contents(p)}
	if result.Changed {
		lines = []string{"applied " + contents(p)}
	}
	if len(overwritten) > 0 {
		lines = append(lines, "overwrote command-line edits to: "+strings.Join(overwritten, ", "))
	}
	showChange(c, result, lines...)
	return nil
}
