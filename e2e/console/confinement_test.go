package console

import (
	"testing"

	"patchbay/e2e/harness"
)

func TestConfinementIsShownAndEdited(t *testing.T) {
	t.Parallel()
	g := harness.Start(t)
	page := "/servers/" + g.JSON("server", "add", "box", "--", harness.Toolbox(t)).Get("id").Str
	b := signIn(t, g)
	b.open(page)
	b.sees("kept from the data folder")

	b.open("/servers?edit=box")
	b.press("main", "Confinement")
	b.fill(named("confinement"), "sandbox")
	b.fill(named("read"), g.Dir+"\n\n/usr/share")
	b.press("main", "Cut it off from the network")
	b.press("main", "Save")
	b.sees("Saved box")
	harness.Equal(t, "what is saved", g.JSON("server", "show", "box").Get("[sandbox,read,noNetwork]").Raw, `[true,["`+g.Dir+`","/usr/share"],true]`)
	b.open(page)
	b.sees("sandboxed, reads " + g.Dir + " and /usr/share; no network")

	b.open("/servers?edit=box")
	b.fill(named("confinement"), "none")
	b.press("main", "Cut it off from the network")
	b.press("main", "Save")
	b.sees("Saved box")
	b.open(page)
	b.sees("it is set to --unconfined")
}
