package approval

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/internal/config"
)

// Readable returns all of the call's arguments for a person. Needless escapes are undone, so that they hide
// no word, and numbers keep their digits.
func (r Request) Readable() string {
	value, options := r.Arguments.Clone(), []jsontext.Options{jsontext.AllowDuplicateNames(true)}
	if !isDeep(value) { // or it could grow a thousandfold
		options = append(options, jsontext.WithIndent("  "))
	}
	_ = value.Format(options...) // what is not valid Unicode stays as it was sent
	return config.Visible(string(value))
}

func isDeep(raw []byte) bool {
	const deepest = 12
	for tokens := jsontext.NewDecoder(bytes.NewReader(raw), jsontext.AllowDuplicateNames(true)); tokens.StackDepth() <= deepest; {
		if _, err := tokens.ReadToken(); err != nil {
			return false
		}
	}
	return true
}
