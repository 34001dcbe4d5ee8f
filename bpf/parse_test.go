package bpf_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"xdplimit/testenv/frame"
)

type wrapping func(*frame.Packet)

func vlans(tags ...uint16) wrapping      { return func(p *frame.Packet) { p.VLANs = tags } }
func extensions(kinds ...uint8) wrapping { return func(p *frame.Packet) { p.Extensions = kinds } }

// wrappings leave the transport header readable.
func wrappings(packet frame.Packet) map[string]wrapping {
	all := map[string]wrapping{
		"plain":          func(*frame.Packet) {},
		"802.1Q":         vlans(frame.Dot1Q),
		"QinQ":           vlans(frame.Dot1AD, frame.Dot1Q),
		"802.1Q twice":   vlans(frame.Dot1Q, frame.Dot1Q),
		"eight tags":     vlans(slices.Repeat([]uint16{frame.Dot1Q}, 8)...),
		"AH":             extensions(frame.AH),
		"first fragment": func(p *frame.Packet) { p.MoreFragments = true },
		"jumbo":          func(p *frame.Packet) { p.Length = 9000 },
	}
	if packet.Source.Is4() {
		all["options"] = func(p *frame.Packet) { p.IPv4Options = 1 }
		all["everything"] = func(p *frame.Packet) {
			p.IPv4Options, p.VLANs, p.Extensions, p.MoreFragments = 10, []uint16{frame.Dot1Q}, []uint8{frame.AH}, true
		}
		return all
	}
	all["hop-by-hop"] = extensions(frame.HopByHop)
	all["routing"] = extensions(frame.Routing)
	all["destination options"] = extensions(frame.DestOptions)
	all["eight extensions"] = extensions(slices.Repeat([]uint8{frame.DestOptions}, 8)...)
	all["everything"] = func(p *frame.Packet) {
		p.VLANs, p.MoreFragments = []uint16{frame.Dot1AD, frame.Dot1Q}, true
		p.Extensions = []uint8{frame.HopByHop, frame.DestOptions, frame.Routing, frame.AH}
	}
	return all
}

// Field reports 6 and 20.
func TestOneSourceIsOneBucketInEveryWrapping(t *testing.T) {
	for _, packet := range []frame.Packet{alice, alice6} {
		for _, protocol := range []uint8{frame.UDP, frame.TCP, frame.SCTP} {
			packet.Protocol, packet.Port = protocol, 53
			all := wrappings(packet)
			k := oneRule(t, fmt.Sprintf("rate: %d/h, match: {protocol: %d, ports: [53]}", len(all), protocol))
			for _, want := range []int{1, 0} {
				for name, wrap := range all {
					what := fmt.Sprintf("%v, protocol %d, %s", packet.Source, protocol, name)
					expect(t, what, k.offer(with(packet, wrap), 1), want)
					otherPort := with(with(packet, wrap), func(p *frame.Packet) { p.Port = 54 })
					expect(t, what+", to another port", k.offer(otherPort, 1), 1)
				}
			}
			expect(t, "dropped by the rule", k.report().Rules[0].Dropped, uint64(len(all)))
		}
	}
}

func TestOneSourceIsOneBucketInEveryProtocol(t *testing.T) {
	for _, packet := range []frame.Packet{alice, alice6} {
		var packets []frame.Packet
		for protocol := 1; protocol < 256; protocol++ {
			if packet.Source.Is4() || !slices.Contains([]int{frame.Routing, frame.Fragment, frame.AH, frame.DestOptions}, protocol) {
				packet.Protocol = uint8(protocol)
				packets = append(packets, packet, with(packet, func(p *frame.Packet) { p.FragmentOffset = 100 }))
			}
		}
		k := oneRule(t, fmt.Sprintf("rate: %d/h", len(packets)))
		for _, want := range []int{1, 0} {
			for _, packet := range packets {
				expect(t, fmt.Sprintf("%+v", packet), k.offer(packet, 1), want)
			}
		}
	}
}

// Field report 19. The data of these later fragments reads like a header for port 53.
func TestLaterFragmentsHaveNoPorts(t *testing.T) {
	for _, packet := range []frame.Packet{alice, alice6} {
		packet.Port = 53
		first := with(packet, func(p *frame.Packet) { p.MoreFragments = true })
		middle := with(first, func(p *frame.Packet) { p.FragmentOffset = 1 })
		last := with(packet, func(p *frame.Packet) { p.FragmentOffset, p.Protocol = 2, frame.TCP }).Bytes()
		tiny := last[:len(last)-19]

		k := oneRule(t, "rate: 3/h")
		if !k.passes(tiny) || !k.passes(first.Bytes()) || !k.passes(middle.Bytes()) {
			t.Errorf("%v: a fragment within the budget was dropped", packet.Source)
		}

		k = oneRule(t, "rate: 0/s, match: {ports: [53]}")
		expect(t, "first fragments under a port rule", k.offer(first, 1), 0)
		expect(t, "later fragments under a port rule", k.offer(middle, 1), 1)

		k = oneRule(t, "rate: 0/s, match: {fragments: true}")
		expect(t, "fragments under a fragment rule", k.offer(first, 1)+k.offer(middle, 1), 0)
		expect(t, "whole packets under a fragment rule", k.offer(packet, 1), 1)
	}
}

func patched(bytes []byte, offset int, values ...byte) []byte {
	copy(bytes[offset:], values)
	return bytes
}

func malformedFrames() map[string][]byte {
	syn := with(alice, func(p *frame.Packet) { p.Protocol, p.TCPFlags = frame.TCP, frame.SYN })
	return map[string][]byte{
		"no IP header":           alice.Bytes()[:14],
		"short IPv4 header":      alice.Bytes()[:33],
		"short IPv6 header":      alice6.Bytes()[:53],
		"short UDP header":       alice.Bytes()[:41],
		"short UDP header, IPv6": alice6.Bytes()[:61],
		"short TCP header":       syn.Bytes()[:53],
		"IPv4 of version 6":      patched(alice.Bytes(), 14, 0x65),
		"IPv6 of version 4":      patched(alice6.Bytes(), 14, 0x40),
		"header length 16":       patched(alice.Bytes(), 14, 0x44),
		"options past the end":   patched(alice.Bytes(), 14, 0x4f),
		"total length 10":        patched(alice.Bytes(), 16, 0, 10),
		"TCP flags in the padding of a tiny fragment": patched(
			with(syn, func(p *frame.Packet) { p.MoreFragments = true }).Bytes(), 16, 0, 28),
		"extension past the end": patched(with(alice6, extensions(frame.DestOptions)).Bytes(), 55, 200),
		"nine extensions":        with(alice6, extensions(slices.Repeat([]uint8{frame.DestOptions}, 9)...)).Bytes(),
		"nine VLAN tags":         with(alice, vlans(slices.Repeat([]uint16{frame.Dot1Q}, 9)...)).Bytes(),
	}
}

func TestMalformedPacketsAreDroppedOnlyWhileEnforcing(t *testing.T) {
	enforcing := oneRule(t, "rate: 1M/s, match: {ports: [1]}")
	idle := []kernel{load(t, smallTable), oneRule(t, "rate: 0/s, dry-run: true")}
	for name, bytes := range malformedFrames() {
		if enforcing.passes(bytes) {
			t.Errorf("%s: passed", name)
		}
		if !idle[0].passes(bytes) || !idle[1].passes(bytes) {
			t.Errorf("%s: dropped while nothing enforces", name)
		}
	}
	expect(t, "dropped as malformed", enforcing.traffic("drop", "malformed").Packets, uint64(len(malformedFrames())))
	expect(t, "passed as malformed", idle[0].traffic("pass", "malformed").Packets, uint64(len(malformedFrames())))
}

// Field reports 15 and 20. Each of these frames goes on like an IPv4 packet.
func TestFramesThatAreNotIPPass(t *testing.T) {
	k := oneRule(t, "rate: 0/s")
	ethertypes := map[string]uint16{"ARP": 0x0806, "LACP": 0x8809, "LLDP": 0x88cc, "STP": 38, "MPLS": 0x8847, "PPPoE": 0x8864}
	for name, ethertype := range ethertypes {
		high, low := byte(ethertype>>8), byte(ethertype)
		if !k.passes(patched(alice.Bytes(), 12, high, low)) || !k.passes(patched(with(alice, vlans(frame.Dot1Q)).Bytes(), 16, high, low)) {
			t.Errorf("%s was dropped", name)
		}
	}
	expect(t, "counted as not IP", k.traffic("pass", "not-ip").Packets, uint64(2*len(ethertypes)))
	expect(t, "seen by the rule", k.report().Rules[0].Passed, 0)
}

// Three VLAN tags send a frame to the general parser, so the two parsers can be set against each other.
func TestBothParsersAgreeOnDamagedFrames(t *testing.T) {
	const document = smallTable + `rules:
  - {name: new, rate: 0/s, dry-run: true, match: {new: true}}
  - {name: port, rate: 0/s, dry-run: true, match: {ports: [9]}}
  - {name: source-port, rate: 0/s, dry-run: true, match: {source-ports: [40000]}}
  - {name: fragments, rate: 0/s, dry-run: true, match: {fragments: true}}
  - {name: icmp, rate: 0/s, dry-run: true, match: {protocol: [icmp, gre]}}
  - {name: source, rate: 0/s, dry-run: true, match: {sources: [198.51.100.1, "2001:db8:1::1"]}}
`
	plain, general := load(t, document), load(t, document)
	tags := slices.Repeat([]byte{0x81, 0, 0, 0}, 3)
	rapid.Check(t, func(t *rapid.T) {
		plain.t, general.t = t, t
		for range 50 {
			packet := rapid.SampledFrom([]frame.Packet{alice, alice6}).Draw(t, "packet")
			packet.Protocol = rapid.SampledFrom([]uint8{frame.UDP, frame.TCP, frame.ICMP, frame.ICMPv6, frame.GRE}).Draw(t, "protocol")
			packet.TCPFlags, packet.ICMPType = rapid.Byte().Draw(t, "flags"), rapid.SampledFrom([]uint8{0, 8, 128}).Draw(t, "type")
			bytes := packet.Bytes()
			for range rapid.IntRange(0, 2).Draw(t, "damages") {
				bytes[rapid.IntRange(14, len(bytes)-1).Draw(t, "offset")] = rapid.Byte().Draw(t, "value")
			}
			bytes = bytes[:len(bytes)-rapid.IntRange(0, len(bytes)-14).Draw(t, "cut")]

			added := func(k kernel, bytes []byte) []uint64 {
				before := countsOf(k)
				k.passes(bytes)
				after := countsOf(k)
				for i := range after {
					after[i] -= before[i]
				}
				return after
			}
			if a, b := added(plain, bytes), added(general, slices.Concat(bytes[:12], tags, bytes[12:])); !slices.Equal(a, b) {
				t.Fatalf("frame %x: counted as %v untagged and %v tagged", bytes, a, b)
			}
		}
	})
}

func countsOf(k kernel) (counts []uint64) {
	report := k.report()
	for _, traffic := range report.Traffic {
		counts = append(counts, traffic.Packets)
	}
	for _, rule := range report.Rules {
		counts = append(counts, rule.WouldDrop)
	}
	return counts
}
