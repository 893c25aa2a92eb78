package ratelimit

import (
	"net"
	"net/netip"
	"slices"
	"strings"
)

var (
	// endInIPv4 are the IPv6 ranges whose last four bytes are an IPv4 client:
	// IPv4-compatible, IPv4-translated and NAT64.
	endInIPv4 = []netip.Prefix{
		netip.MustParsePrefix("::/96"), netip.MustParsePrefix("::ffff:0:0:0/96"), netip.MustParsePrefix("64:ff9b::/96"),
	}
	// A Teredo address begins with its relay server, and ends in its client, inverted.
	teredo = netip.MustParsePrefix("2001::/32")
	// A site's own NAT64 may put the IPv4 client in any of several places.
	siteNAT64 = netip.MustParsePrefix("64:ff9b:1::/48")
	// Clouds and VPNs number their inner networks from the carriers' range.
	carrierNAT = netip.MustParsePrefix("100.64.0.0/10")
)

// AddressKey returns the key for an IP address, with or without a port. An IPv4
// address is its own key, also when it is written as IPv6. A public IPv6 address
// has the key of its /64, since one client has all of that, and a private one is
// its own key. So is anything else, such as the peer of a Unix socket.
func AddressKey(address string) string {
	host, ip := parseAddress(address)
	switch {
	case !ip.IsValid():
		return host
	case ip.Is4() || isLocal(ip) || siteNAT64.Contains(ip):
		return ip.String()
	}
	ip = ip.WithZone("")
	last := [4]byte(ip.AsSlice()[12:])
	switch {
	case slices.ContainsFunc(endInIPv4, func(p netip.Prefix) bool { return p.Contains(ip) }):
		return netip.AddrFrom4(last).String()
	case teredo.Contains(ip):
		return netip.AddrFrom4([4]byte{^last[0], ^last[1], ^last[2], ^last[3]}).String()
	}
	return netip.PrefixFrom(ip, 64).Masked().String()
}

// parseAddress drops any port. The IP is invalid if host is something else.
func parseAddress(address string) (host string, ip netip.Addr) {
	host = strings.TrimSpace(address)
	if bare, _, err := net.SplitHostPort(host); err == nil {
		host = bare
	}
	ip, _ = netip.ParseAddr(strings.Trim(host, "[]"))
	return host, ip.Unmap()
}

// isLocal reports whether a peer is on this machine or a private network. One
// with no IP is on a Unix socket.
func isLocal(ip netip.Addr) bool {
	return !ip.IsValid() || ip.IsLoopback() || ip.IsPrivate() || ip.IsLinkLocalUnicast() || carrierNAT.Contains(ip)
}
