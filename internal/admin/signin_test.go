package admin

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestSignInLinkWorksOnceAndExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := New(Options{})
		works := func(code string) bool {
			_, ok := a.UseSignIn(t.Context(), code)
			return ok
		}
		newCode := func() string {
			link, err := a.NewSignIn(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			return strings.TrimPrefix(link.Path, SignInPath)
		}
		early, late := newCode(), newCode()
		time.Sleep(SignInLife - time.Second)
		if !works(early) || works(early) {
			t.Error("a link must work exactly once")
		}
		time.Sleep(time.Second)
		if works(late) || works("") {
			t.Error("an expired or empty link works")
		}
	})
}
