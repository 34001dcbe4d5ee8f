package replay

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
	"golang.org/x/sys/unix"
)

// ErrBadCapture means that a file is not a capture that can be replayed.
var ErrBadCapture = errors.New("cannot read the capture")

const (
	macBytes      = 12
	ethernetBytes = macBytes + 2
	// The kernel's test run takes little more than this. A longer frame is charged as this long.
	longestFrame = 1<<16 + ethernetBytes
	// No tool records more of a packet, so a longer record is damage, not a reason to allocate.
	longestRecord = 1 << 20
	pcapngMagic   = "\n\r\r\n"
)

// Capture reads pcap and pcapng as Ethernet frames.
type Capture struct {
	source   gopacket.ZeroCopyPacketDataSource
	linkType func(gopacket.CaptureInfo) layers.LinkType
	frame    []byte
}

// OpenCapture reads the file's header. Its error wraps ErrBadCapture.
func OpenCapture(file io.Reader) (*Capture, error) {
	capture, err := openCapture(bufio.NewReaderSize(file, 64<<10))
	if err != nil {
		return nil, fmt.Errorf("%w: it is not a pcap or pcapng file, as `tcpdump -w` writes (%w)", ErrBadCapture, err)
	}
	return capture, nil
}

func openCapture(file *bufio.Reader) (*Capture, error) {
	if magic, _ := file.Peek(len(pcapngMagic)); string(magic) == pcapngMagic {
		reader, err := pcapgo.NewNgReader(file, pcapgo.NgReaderOptions{WantMixedLinkType: true})
		return &Capture{source: reader, linkType: func(info gopacket.CaptureInfo) layers.LinkType {
			device, _ := reader.Interface(info.InterfaceIndex)
			return device.LinkType
		}}, err
	}
	reader, err := pcapgo.NewReader(file)
	if err != nil {
		return nil, err
	}
	reader.SetSnaplen(longestRecord)
	return &Capture{source: reader, linkType: func(gopacket.CaptureInfo) layers.LinkType { return reader.LinkType() }}, nil
}

// next returns a frame that is valid until the next call. What the capture cut off is zeroes.
func (c *Capture) next() ([]byte, time.Time, error) {
	record, info, err := c.source.ZeroCopyReadPacketData()
	if errors.Is(err, io.EOF) && info.CaptureLength > 0 {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, time.Time{}, err
	}
	ethertype, payload, err := splitLinkHeader(c.linkType(info), record)
	if err != nil {
		return nil, time.Time{}, err
	}

	length := min(ethernetBytes+len(payload)+max(info.Length-len(record), 0), longestFrame)
	c.frame = append(c.frame[:0], make([]byte, length)...)
	binary.BigEndian.PutUint16(c.frame[macBytes:], ethertype)
	copy(c.frame[ethernetBytes:], payload)
	return c.frame, info.Timestamp, nil
}

// splitLinkHeader returns ethertype zero for a record that is too short to have one.
func splitLinkHeader(linkType layers.LinkType, record []byte) (ethertype uint16, payload []byte, err error) {
	const byIPVersion = -1
	var size, typeAt int
	switch linkType {
	case layers.LinkTypeEthernet:
		size, typeAt = ethernetBytes, macBytes
	case layers.LinkTypeLinuxSLL:
		size, typeAt = 16, 14
	case layers.LinkTypeLinuxSLL2:
		size, typeAt = 20, 0
	case layers.LinkTypeNull, layers.LinkTypeLoop:
		size, typeAt = 4, byIPVersion
	case layers.LinkTypeRaw, layers.LinkTypeIPv4, layers.LinkTypeIPv6:
		size, typeAt = 0, byIPVersion
	default:
		return 0, nil, fmt.Errorf("link type %d is not supported: capture on an Ethernet interface, or with `tcpdump -i any`", uint32(linkType))
	}

	switch {
	case len(record) < size || len(record) == size && typeAt == byIPVersion:
		return 0, nil, nil
	case typeAt != byIPVersion:
		return binary.BigEndian.Uint16(record[typeAt:]), record[size:], nil
	case record[size]>>4 == 6:
		return unix.ETH_P_IPV6, record[size:], nil
	default:
		return unix.ETH_P_IP, record[size:], nil
	}
}
