package main

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"

	"xdplimit/controlplane/instance"
	"xdplimit/controlplane/policy"
)

const smallFrameBytes = 64

// describeRule says what a rule allows, also in the unit that it is not written in.
func describeRule(rule policy.Effective) string {
	scope := "per " + describeScope(rule)
	if rule.Per == policy.PerAll {
		scope = "in all"
	}
	text := fmt.Sprintf("rule %s: %v %s, burst %s", rule.Name, rule.Rate, scope, describeBurst(rule))
	if !rule.Match.IsZero() {
		text += ", for " + describeMatch(rule.Match)
	}
	if rule.DryRun {
		text += " (dry run: it drops nothing)"
	}
	switch {
	case rule.PerSecond == 0:
		return text + "\n  that is no traffic at all"
	case rule.Unit == policy.Bytes:
		return fmt.Sprintf("%s\n  that is %sbit/s, or %s full-size frames a second",
			text, scaled(8*rule.PerSecond), strings.ReplaceAll(scaled(rule.PerSecond/policy.FullFrameBytes), " ", ""))
	default:
		return fmt.Sprintf("%s\n  that is %sbit/s of %d-byte frames, or %sbit/s of full-size ones",
			text, scaled(8*smallFrameBytes*rule.PerSecond), smallFrameBytes, scaled(8*policy.FullFrameBytes*rule.PerSecond))
	}
}

// scaled writes three significant digits, a space and an SI prefix.
func scaled(value float64) string {
	prefixes := []string{"", "k", "M", "G", "T"}
	for len(prefixes) > 1 && value >= 999.5 {
		value, prefixes = value/1000, prefixes[1:]
	}
	return strconv.FormatFloat(value, 'g', 3, 64) + " " + prefixes[0]
}

func describeScope(rule policy.Effective) string {
	if rule.Per == policy.PerAll || rule.Prefix == (policy.Rule{}).Effective().Prefix {
		return string(rule.Per)
	}
	return fmt.Sprintf("%s /%d /%d", rule.Per, rule.Prefix.IPv4, rule.Prefix.IPv6)
}

func describeBurst(rule policy.Effective) string {
	if rule.Unit == policy.Bytes {
		return count(rule.Burst) + "B"
	}
	return count(rule.Burst)
}

func describeMatch(match policy.Match) string {
	terms := []string{
		describeTerm("", match.Protocols), describeTerm("ports ", match.Ports), describeTerm("source-ports ", match.SourcePorts),
		describeTerm("from ", match.Sources), describeTerm("except ", match.Except), describeTerm("to ", match.Destinations),
		describeTerm("on ", match.Interfaces),
	}
	if match.New {
		terms = append(terms, "new")
	}
	if match.Fragments {
		terms = append(terms, "fragments")
	}
	return cmp.Or(strings.Join(strings.Fields(strings.Join(terms, " ")), " "), "everything")
}

func describeTerm[T comparable](label string, values []T) string {
	const most = 4
	if len(values) == 0 {
		return ""
	}
	var texts []string
	for _, value := range values[:min(len(values), most)] {
		texts = append(texts, fmt.Sprint(value))
	}
	if len(values) > most {
		texts = append(texts, fmt.Sprintf("+%d", len(values)-most))
	}
	return label + strings.Join(texts, ",")
}

var ruleHeadings = []string{"RULE", "RATE", "BURST", "PER", "MODE"}

func describeMode(dryRun bool) string {
	if dryRun {
		return "dry-run"
	}
	return "enforce"
}

func ruleColumns(rule policy.Effective) []string {
	return []string{rule.Name, rule.Rate.String(), describeBurst(rule), describeScope(rule), describeMode(rule.DryRun)}
}

func ruleCountsTable(out io.Writer, rules []instance.RuleStatus) {
	if len(rules) == 0 {
		return
	}
	rows := [][]string{append(ruleHeadings, "PASSED", "DROPPED", "WOULD DROP")}
	for _, rule := range rules {
		rows = append(rows, append(ruleColumns(rule.Effective), count(rule.Passed), count(rule.Dropped), count(rule.WouldDrop)))
	}
	fmt.Fprintln(out)
	table(out, rows)
}
