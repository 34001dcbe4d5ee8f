package policy

import (
	"reflect"
	"strings"
	"testing"
)

func TestSetRuleChangesOnlyTheGivenKeys(t *testing.T) {
	original := mustParse(t, clean)
	edited, err := original.SetRule("dns", []Setting{
		{"match.ports", []string{"853", "5353"}}, {"burst", nil}, {"match.sources", nil}, {"prefix.ipv4", []string{"24"}},
	}, "")
	want := mustParse(t, "rules: [{name: dns, match: {protocol: udp, ports: [853, 5353]}, prefix: {ipv4: 24}, rate: 10k/s, dry-run: true}]")
	if err != nil || !reflect.DeepEqual(edited, want) {
		t.Errorf("got %+v (%v)", edited, err)
	}
	if !reflect.DeepEqual(original, mustParse(t, clean)) {
		t.Errorf("the original became %+v", original)
	}
}

func TestSetRuleDoesNotTurnPacketsIntoBytes(t *testing.T) {
	p, toBytes := mustParse(t, "rules: [{name: a, rate: 1000/s, burst: 2000}]"), Setting{"rate", []string{"1gbit/s"}}
	if _, err := p.SetRule("a", []Setting{toBytes}, ""); err == nil || !strings.Contains(err.Error(), "--unset burst") {
		t.Errorf("got error %v", err)
	}
	if _, err := p.SetRule("a", []Setting{toBytes, {"burst", nil}}, ""); err != nil {
		t.Error(err)
	}
}

func TestSetRulePlacesTheRule(t *testing.T) {
	p := mustParse(t, "rules: [{name: a, rate: 1/s}, {name: ceiling, per: all, rate: 1/s}, {name: z, rate: 1/s}]")
	for _, c := range []struct{ name, per, before, want string }{
		{"new", "source", "", "a new ceiling z"},
		{"new", "destination", "", "a new ceiling z"},
		{"new", "all", "", "a ceiling z new"},
		{"new", "all", "a", "new a ceiling z"},
		{"z", "source", "", "a ceiling z"},
		{"z", "source", "ceiling", "a z ceiling"},
		{"a", "source", "z", "ceiling a z"},
	} {
		edited, err := p.SetRule(c.name, []Setting{{"rate", []string{"2/s"}}, {"per", []string{c.per}}}, c.before)
		var names []string
		for _, rule := range edited.Rules {
			names = append(names, rule.Name)
		}
		if got := strings.Join(names, " "); err != nil || got != c.want {
			t.Errorf("%+v: got %s (%v)", c, got, err)
		}
	}
}
