package ratelimit

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/realclientip/realclientip-go"
)

// ErrUnknownClient means that a request seems to have come through a proxy, and
// the middleware cannot tell from whom. The error's text gives the fix.
var ErrUnknownClient = errors.New("ratelimit: cannot tell which client sent the request")

const (
	forwardedFor = "X-Forwarded-For"
	forwarded    = "Forwarded"
)

// forwardingHeaders are those in which well-known proxies name the client.
var forwardingHeaders = []string{
	forwardedFor, forwarded, "X-Real-Ip", "X-Client-Ip", "X-Cluster-Client-Ip", "X-Envoy-External-Address",
	"Cf-Connecting-Ip", "Cloudfront-Viewer-Address", "Fastly-Client-Ip", "Fly-Client-Ip", "True-Client-Ip",
}

// lastForwarded reads the address in the last element of a Forwarded header.
var lastForwarded = realclientip.Must(realclientip.NewRightmostTrustedCountStrategy(forwarded, 1))

// proxies is what the app has said of the proxies in front of it.
type proxies struct {
	declared bool // even if as none
	trusted  []net.IPNet
	header   string    // canonical, or "" for the default
	unlisted sync.Once // tells of a proxy that seems to be missing from trusted
}

// trust adds addresses and CIDR ranges.
func (p *proxies) trust(ranges []string) error {
	p.declared = true
	for _, text := range ranges {
		nets, err := realclientip.AddressesAndRangesToIPNets(strings.TrimSpace(text))
		if err != nil {
			return fmt.Errorf("ratelimit: WithTrustedProxies takes IP addresses and CIDR ranges: %w", err)
		}
		if ones, _ := nets[0].Mask.Size(); ones == 0 {
			return fmt.Errorf("ratelimit: WithTrustedProxies(%q) would let every client choose its own key; list only the proxies", text)
		}
		p.trusted = append(p.trusted, nets...)
	}
	return nil
}

// trusts takes the peer of a Unix socket, which has no IP to list, for a proxy.
func (p *proxies) trusts(ip netip.Addr) bool {
	return slices.ContainsFunc(p.trusted, func(n net.IPNet) bool { return !ip.IsValid() || n.Contains(ip.AsSlice()) })
}

// client returns the address that a request came from.
func (p *proxies) client(r *http.Request, warn func(error)) (string, error) {
	host, peer := parseAddress(r.RemoteAddr)
	if p.trusts(peer) {
		return p.behind(r)
	}
	if !isLocal(peer) {
		return r.RemoteAddr, nil
	}
	switch header := forwardingHeader(r); {
	case header == "":
	case !p.declared:
		return "", fmt.Errorf("%w: it has %s and comes from the local peer %.64q; list your proxies in ratelimit.WithTrustedProxies, "+
			"or call that with no arguments if there are none or earlier middleware sets RemoteAddr", ErrUnknownClient, header, host)
	case len(p.trusted) > 0:
		p.unlisted.Do(func() {
			warn(fmt.Errorf("ratelimit: ignoring %s from %.64q; if that is a proxy, its clients share one limit until it is in WithTrustedProxies", header, host))
		})
	}
	return r.RemoteAddr, nil
}

// behind returns the client of a trusted proxy. Each proxy appends its own peer,
// so the header is true from the right up to the first address that is no proxy.
// If all are in a trusted range, the leftmost sent the request.
func (p *proxies) behind(r *http.Request) (client string, err error) {
	header := cmp.Or(p.header, forwardedFor)
	for _, hop := range slices.Backward(strings.Split(strings.Join(r.Header[header], ","), ",")) {
		if hop = strings.TrimSpace(hop); hop == "" {
			continue
		}
		if client = strings.Trim(hop, `"`); header == forwarded {
			client = lastForwarded.ClientIP(http.Header{forwarded: {hop}}, "")
		}
		_, ip := parseAddress(client)
		if !ip.IsValid() || ip.IsUnspecified() {
			return "", fmt.Errorf("%w: %s has %.64q where a trusted proxy should have put an IP address", ErrUnknownClient, header, hop)
		}
		if !p.trusts(ip) {
			break
		}
	}
	if client != "" {
		return client, nil
	}
	if other := forwardingHeader(r); other != "" {
		return "", fmt.Errorf("%w: a trusted proxy sent %s and no %s; name the header that it sets in ratelimit.WithProxyHeader", ErrUnknownClient, other, header)
	}
	return r.RemoteAddr, nil // the proxy's own request, such as a health check
}

// forwardingHeader returns the name of one that r has, or "".
func forwardingHeader(r *http.Request) string {
	for _, name := range forwardingHeaders {
		if slices.ContainsFunc(r.Header[name], func(value string) bool { return value != "" }) {
			return name
		}
	}
	return ""
}
