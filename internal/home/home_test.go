package home

import (
	"os"
	"testing"
)

func TestAStoppedGatewayKeepsItsAddress(t *testing.T) {
	t.Setenv(EnvURL, "")
	d, want := Dir(t.TempDir()), "http://127.0.0.1:9000"
	if got := d.URL(); got != "http://"+DefaultAddress {
		t.Errorf("a new folder has the URL %s", got)
	}
	if err := d.Announce(want, Start{Address: "127.0.0.1:9000"}); err != nil || os.Remove(d.addressFile()) != nil || d.URL() != want {
		t.Errorf("the URL is %s, want %s (%v)", d.URL(), want, err)
	}
}
