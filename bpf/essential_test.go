package bpf_test

import (
	"net/netip"
	"testing"
	"time"

	"xdplimit/testenv/frame"
)

func icmp6(source string, kind, hopLimit uint8) frame.Packet {
	return with(frame.From(source), func(p *frame.Packet) { p.Protocol, p.ICMPType, p.HopLimit = frame.ICMPv6, kind, hopLimit })
}

func icmp(kind, code uint8) frame.Packet {
	return with(alice, func(p *frame.Packet) { p.Protocol, p.ICMPType, p.ICMPCode = frame.ICMP, kind, code })
}

func udp(source string, from, to uint16) frame.Packet {
	return with(frame.From(source), func(p *frame.Packet) { p.SourcePort, p.Port = from, to })
}

// Field reports 15, 16 and 17.
func TestEssentialPacketsHaveABudgetOfTheirOwn(t *testing.T) {
	const reserve, rule = 100, 3
	for name, packet := range map[string]frame.Packet{
		"router solicitation":    icmp6("fe80::1", 133, 255),
		"router advertisement":   icmp6("fe80::1", 134, 255),
		"duplicate detection":    icmp6("::", 135, 255),
		"neighbour advert, VLAN": with(icmp6("2001:db8::1", 136, 255), vlans(frame.Dot1Q)),
		"MLD query":              with(icmp6("fe80::1", 130, 1), extensions(frame.HopByHop)),
		"MLDv2 report":           with(icmp6("::", 143, 1), extensions(frame.HopByHop)),
		"IGMP":                   with(alice, func(p *frame.Packet) { p.Protocol, p.HopLimit, p.IPv4Options = frame.IGMP, 1, 1 }),
		"DHCP discover":          udp("0.0.0.0", 68, 67),
		"DHCP offer":             udp("192.0.2.254", 67, 68),
		"DHCP relay":             udp("192.0.2.254", 67, 67),
		"DHCPv6 solicit":         udp("fe80::1", 546, 547),
		"DHCPv6 reply":           udp("fe80::1", 547, 546),
		"fragmentation needed":   icmp(3, 4),
		"packet too big":         icmp6("2001:db8::1", 2, 50),
	} {
		t.Run(name, func(t *testing.T) {
			k := oneRule(t, "rate: 3/h")
			ordinary := frame.Packet{Source: packet.Source}
			expect(t, "within the reserve", k.offer(packet, reserve/2), reserve/2)
			expect(t, "ordinary packets, whose bucket was not charged", k.offer(ordinary, 10), rule)
			expect(t, "a flood, with the bucket drained", k.offer(packet, 1000), reserve/2)
			k.Clock.Set(time.Second)
			expect(t, "a second later", k.offer(packet, 1000), reserve)
		})
	}
}

func TestLookalikesOfEssentialPacketsAreLimited(t *testing.T) {
	k := oneRule(t, "rate: 0/s")
	for name, packet := range map[string]frame.Packet{
		"from the DHCP port":            udp("192.0.2.254", 67, 5000),
		"to the DHCP port":              udp("192.0.2.254", 5000, 67),
		"DHCPv6 ports on IPv4":          udp("192.0.2.254", 547, 546),
		"DHCP ports on TCP":             with(udp("192.0.2.254", 67, 68), func(p *frame.Packet) { p.Protocol = frame.TCP }),
		"echo":                          icmp(8, 0),
		"port unreachable":              icmp(3, 3),
		"echo, IPv6":                    icmp6("fe80::1", 128, 255),
		"forwarded neighbour discovery": icmp6("2001:db8::1", 135, 254),
		"forwarded MLD":                 icmp6("2001:db8::1", 130, 60),
		"fragmented path MTU message":   with(icmp(3, 4), func(p *frame.Packet) { p.MoreFragments = true }),
	} {
		expect(t, name, k.offer(packet, 1), 0)
	}
}

func TestFloodOfOneEssentialKindIsBoundedAndSparesTheOthers(t *testing.T) {
	k := oneRule(t, "rate: 0/s")
	passed := 0
	for n := range 3000 {
		passed += k.offer(with(icmp(3, 4), func(p *frame.Packet) { p.Source = frame.Nth(n) }), 1)
	}
	expect(t, "forged path MTU messages", passed, 1000)

	solicitation := icmp6("fe80::66", 135, 255)
	k.offer(solicitation, 3000)
	solicitation.Source = netip.MustParseAddr("fe80::1")
	expect(t, "the router's solicitation, beside a flooding neighbour", k.offer(solicitation, 1), 1)
}
