package policy

import (
	"encoding/json"
	"strconv"

	"go.yaml.in/yaml/v4"
)

// spelling is how a value is written. Values keep theirs, so that 10k/s does not come back as
// 10000/s. It encodes as a number when it is one.
type spelling string

func (s spelling) String() string { return string(s) }

// IsZero reports whether the value is not set.
func (s spelling) IsZero() bool { return s == "" }

// MarshalJSON implements json.Marshaler.
func (s spelling) MarshalJSON() ([]byte, error) {
	if number, err := strconv.ParseUint(string(s), 10, 64); err == nil {
		return json.Marshal(number)
	}
	return json.Marshal(string(s))
}

// MarshalYAML implements yaml.Marshaler, whose signature asks for any.
func (s spelling) MarshalYAML() (any, error) {
	return &yaml.Node{Kind: yaml.ScalarNode, Value: string(s)}, nil
}
