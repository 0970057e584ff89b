package home

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
)

// envAuthorities names a file of certificate authorities to trust in place of the system's.
const envAuthorities = "SSL_CERT_FILE"

// URL returns the address of the gateway to use: that in EnvURL, else where the folder's own is or last was, else the
// default. A token must not go to the default address while its own gateway restarts elsewhere.
func (d Dir) URL() string {
	url := os.Getenv(EnvURL)
	if url == "" && d != "" {
		start := d.LastStart()
		url = cmp.Or(start.Local, "http://"+start.Address)
	}
	url = cmp.Or(url, "http://"+DefaultAddress)
	return strings.TrimSuffix(strings.TrimRight(url, "/"), "/mcp")
}

// PublicURL is URL for a browser or a client that may be on another machine.
func (d Dir) PublicURL() string {
	if os.Getenv(EnvURL) == "" && d != "" {
		return cmp.Or(d.LastStart().Public, d.URL())
	}
	return d.URL()
}

// CheckURL says why no token may be sent to a gateway's URL, if that is so.
func CheckURL(text string) error {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Hostname() == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https":
		return fmt.Errorf("%s must be like http://%s or https://patchbay.example.com", EnvURL, DefaultAddress)
	case u.Scheme == "http" && !IsLoopback(u.Hostname()):
		return fmt.Errorf("%s names %s with http, so the token would cross the network unencrypted; use https", EnvURL, u.Host)
	}
	return nil
}

// IsLoopback reports whether a host's name or address can only mean this machine.
func IsLoopback(host string) bool {
	if strings.EqualFold(host, "localhost") {
		return true
	}
	addr, err := netip.ParseAddr(host)
	return err == nil && addr.IsLoopback()
}

// Untrusted words the failure to verify a gateway's certificate.
func Untrusted(url string, cause error) error {
	return fmt.Errorf("the certificate of %s is not trusted (%w); add its authority to the system's, or on Linux name its file in %s", url, cause, envAuthorities)
}

// Unexpected words an answer that is none of the API's.
func Unexpected(url string, response *http.Response) error {
	switch response.StatusCode {
	case http.StatusBadRequest:
		if strings.HasPrefix(url, "http:") {
			return fmt.Errorf("%s answered %s; if the gateway has a certificate, use https", url, response.Status)
		}
	case http.StatusForbidden:
		return fmt.Errorf("%s answered %s; a gateway answers only under the name in its --public-url or its certificate, which a proxy must pass on as Host", url, response.Status)
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return fmt.Errorf("%s answered %s, so the gateway behind it may be down", url, response.Status)
	}
	return fmt.Errorf("%s answered %s, and may not be a Patchbay gateway", url, response.Status)
}

// PassAuthorities adds to another process's variables what this one needs to trust the gateway at a URL.
func PassAuthorities(env map[string]string, url string) map[string]string {
	if file := os.Getenv(envAuthorities); file != "" && strings.HasPrefix(url, "https:") {
		env[envAuthorities] = file
	}
	return env
}
