package main

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"xdplimit/controlplane/policy"
)

// ruleFlag sets the rule key of the same meaning.
type ruleFlag struct {
	name, key string
	shape     flagShape
	usage     string
}

type flagShape int

const (
	single flagShape = iota
	several
	boolean
)

var ruleFlags = []ruleFlag{
	{"rate", "rate", single, "`RATE`, such as 200/s, 5/min or 100mbit/s"},
	{"burst", "burst", single, "admit `N` packets or bytes at once (default: one period's worth)"},
	{"per", "per", single, "one bucket for each source, each destination, or all (`SCOPE`)"},
	{"prefix-ipv4", "prefix.ipv4", single, "IPv4 addresses that share their first `BITS` share a bucket (default: 32)"},
	{"prefix-ipv6", "prefix.ipv6", single, "IPv6 addresses that share their first `BITS` share a bucket (default: 64)"},
	{"dry-run", "dry-run", boolean, "count what would be dropped, and drop nothing; --dry-run=false enforces"},
	{"protocol", "match.protocol", several, "match `PROTOCOLS`, such as tcp,udp"},
	{"ports", "match.ports", several, "match destination `PORTS`, such as 443,8000-8100"},
	{"source-ports", "match.source-ports", several, "match source `PORTS`"},
	{"sources", "match.sources", several, "match packets from `PREFIXES`"},
	{"except", "match.except", several, "do not match packets from `PREFIXES`"},
	{"destinations", "match.destinations", several, "match packets to `PREFIXES`"},
	{"interfaces", "match.interfaces", several, "match packets that arrive on `IFACES`"},
	{"new", "match.new", boolean, "match TCP connection attempts only"},
	{"fragments", "match.fragments", boolean, "match IP fragments only"},
	{"algorithm", "algorithm", single, "`NAME` of the algorithm: token-bucket"},
	{"action", "action", single, "`ACTION` for a refused packet: drop"},
}

func (f ruleFlag) flag() cli.Flag {
	switch f.shape {
	case boolean:
		return &cli.BoolFlag{Name: f.name, Usage: f.usage, DisableDefaultText: true}
	case several:
		return &cli.StringSliceFlag{Name: f.name, Usage: f.usage}
	default:
		return &cli.StringFlag{Name: f.name, Usage: f.usage}
	}
}

func (f ruleFlag) setting(c *cli.Context) policy.Setting {
	switch f.shape {
	case boolean:
		return policy.Setting{Key: f.key, Values: []string{strconv.FormatBool(c.Bool(f.name))}}
	case several:
		return policy.Setting{Key: f.key, Values: c.StringSlice(f.name)}
	default:
		return policy.Setting{Key: f.key, Values: []string{c.String(f.name)}}
	}
}

func ruleCommand() *cli.Command {
	var flags []cli.Flag
	for _, f := range ruleFlags {
		flags = append(flags, f.flag())
	}
	return &cli.Command{
		Name:  "rule",
		Usage: "set, list or delete rules",
		Subcommands: []*cli.Command{{
			Name:      "set",
			Usage:     "create a rule, or change the given keys of one",
			ArgsUsage: "NAME",
			Description: "Takes effect at once, with no gap in enforcement.\n\n" +
				"Example: xdplimit rule set dns --protocol udp --ports 53 --rate 200/s",
			Flags: append(flags,
				&cli.StringSliceFlag{Name: "unset", Usage: "return `KEYS`, named like the flags above, to their defaults"},
				&cli.StringFlag{Name: "before", Usage: "put the rule ahead of the one called `NAME`"}),
			Action: setRule,
		}, {
			Name:        "list",
			Usage:       "list the rules in the order that they are checked",
			Description: "Example: xdplimit rule list",
			Flags:       []cli.Flag{jsonFlag()},
			Action:      listRules,
		}, {
			Name:        "delete",
			Usage:       "delete a rule",
			ArgsUsage:   "NAME",
			Description: "Example: xdplimit rule delete dns",
			Action:      deleteRule,
		}},
	}
}

func setRule(c *cli.Context) error {
	if err := wantArgs(c, 1); err != nil {
		return err
	}
	var settings []policy.Setting
	for _, name := range c.StringSlice("unset") {
		at := slices.IndexFunc(ruleFlags, func(f ruleFlag) bool { return f.name == name })
		if at < 0 {
			return badUsage(c, fmt.Sprintf("there is no key %q to unset", name))
		}
		settings = append(settings, policy.Setting{Key: ruleFlags[at].key})
	}
	for _, f := range ruleFlags {
		if c.IsSet(f.name) {
			settings = append(settings, f.setting(c))
		}
	}

	name := strings.TrimSpace(c.Args().First())
	result, err := instanceOf(c).Edit(func(p policy.Policy) (policy.Policy, error) {
		return p.SetRule(name, settings, c.String("before"))
	})
	if err != nil {
		return err
	}
	rule, _ := result.State.Policy.Rule(name)
	showChange(c, result, describeRule(rule.Effective()))
	return nil
}

func deleteRule(c *cli.Context) error {
	if err := wantArgs(c, 1); err != nil {
		return err
	}
	name, existed := c.Args().First(), false
	result, err := instanceOf(c).Edit(func(p policy.Policy) (policy.Policy, error) {
		_, existed = p.Rule(name)
		return p.DeleteRule(name), nil
	})
	if err != nil {
		return err
	}
	if existed {
		showChange(c, result, fmt.Sprintf("rule %s: deleted", name))
	} else {
		showChange(c, result, fmt.Sprintf("there is no rule %q", name))
	}
	return nil
}

func listRules(c *cli.Context) error {
	p, err := storedPolicy(c)
	if err != nil {
		return err
	}
	rules := p.Effective()
	rows := [][]string{append(ruleHeadings, "MATCH")}
	for _, rule := range rules {
		rows = append(rows, append(ruleColumns(rule), describeMatch(rule.Match)))
	}
	return show(c, rules, func(out io.Writer) { table(out, rows) })
}
