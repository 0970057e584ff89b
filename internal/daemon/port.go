package daemon

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"patchbay/internal/config"
	"patchbay/internal/home"
)

// A port is the TCP listener, with the names under which it may be reached.
type port struct {
	net.Listener
	certificate *certificate // nil unless the gateway ends TLS itself
	public      string       // the https origin at which others reach it; "" if only this machine does
	publicHost  string
}

func listen(options Options) (_ *port, err error) {
	host, _, err := net.SplitHostPort(options.Listen)
	if err != nil {
		return nil, fmt.Errorf("--listen: %q is not HOST:PORT, such as %s", options.Listen, home.DefaultAddress)
	}
	p := new(port)
	if options.PublicURL != "" {
		u, err := url.Parse(options.PublicURL)
		if err != nil || u.Scheme != "https" || u.Hostname() == "" || !strings.EqualFold(strings.TrimRight(options.PublicURL, "/"), "https://"+u.Host) {
			return nil, errors.New("--public-url must be like https://patchbay.example.com, with no user, path or query")
		}
		p.public, p.publicHost = config.FoldOrigin(options.PublicURL), u.Hostname()
	}
	switch {
	case (options.TLSCert == "") != (options.TLSKey == ""):
		return nil, errors.New("give --tls-cert and --tls-key together")
	case options.TLSCert != "":
		if p.certificate, err = loadCertificate(options.TLSCert, options.TLSKey, options.Log); err != nil {
			return nil, err
		}
		if p.publicHost = cmp.Or(p.publicHost, p.certificate.name(host)); p.publicHost == "" {
			return nil, fmt.Errorf("--tls-cert: %s names no single host; say with --public-url where clients reach the gateway", options.TLSCert)
		}
	case p.public == "" && !home.IsLoopback(host):
		return nil, fmt.Errorf("--listen: %q is not a loopback address, so tokens would cross the network unencrypted; "+
			"give --tls-cert and --tls-key, or --public-url https://NAME behind a proxy that ends TLS", options.Listen)
	}
	if p.Listener, err = net.Listen("tcp", options.Listen); err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	if p.certificate != nil {
		p.public = cmp.Or(p.public, config.FoldOrigin("https://"+net.JoinHostPort(p.publicHost, p.number())))
		p.Listener = tls.NewListener(p.Listener, &tls.Config{
			MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"},
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return p.certificate.current(), nil },
		})
	}
	return p, nil
}

func (p *port) number() string { return fmt.Sprint(p.Addr().(*net.TCPAddr).Port) }

// bound returns the listener's own scheme and address.
func (p *port) bound() string {
	if p.certificate != nil {
		return "https://" + p.Addr().String()
	}
	return "http://" + p.Addr().String()
}

// url returns where browsers, and clients on other machines, reach the gateway.
func (p *port) url() string { return cmp.Or(p.public, p.bound()) }

// start says how commands on this machine reach the gateway, and start it again.
func (p *port) start(flags []string) home.Start {
	start := home.Start{Address: p.Addr().String(), Flags: flags, Public: p.public}
	switch ip := p.Addr().(*net.TCPAddr).IP; {
	case p.certificate != nil || !ip.IsLoopback() && !ip.IsUnspecified():
		start.Local = p.public
	case ip.IsUnspecified():
		start.Local = "http://127.0.0.1:" + p.number()
	}
	return start
}

// admits keeps out web pages: those of another origin, and those whose name has been rebound to this machine.
func (p *port) admits(r *http.Request) bool {
	for _, origin := range r.Header["Origin"] {
		u, err := url.Parse(origin)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" {
			return false
		}
		if own := r.TLS != nil && origin == "https://"+r.Host && p.isNamed(u.Hostname()); !own && origin != p.public && !home.IsLoopback(u.Hostname()) {
			return false
		}
	}
	// A probe or a scraper knows only the address of a pod.
	return p.isNamed((&url.URL{Host: r.Host}).Hostname()) || p.public != "" && isProbe(r.URL.Path)
}

func (p *port) isNamed(host string) bool {
	return home.IsLoopback(host) || p.public != "" && strings.EqualFold(host, p.publicHost) ||
		p.certificate != nil && p.certificate.current().Leaf.VerifyHostname(host) == nil
}

// refusal tells the sender of a request that is not admitted what would be.
func (p *port) refusal() string {
	if p.public == "" {
		return "Forbidden: the Host or Origin of the request is not a loopback address."
	}
	return "Forbidden: the Host or Origin of the request is not that of " + p.public + ". A proxy must pass the Host header on."
}
