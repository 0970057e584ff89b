package secret

import (
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"strings"

	"golang.org/x/crypto/chacha20poly1305"
)

// KeySize is the length of a key in bytes.
const KeySize = 32

// ErrUnsealable means that data was sealed under another key or for another place, or was altered.
var ErrUnsealable = errors.New("the key does not open this data")

// A Key seals or signs. Each key is used for one of the two only.
type Key struct{ material Value }

// NewKey returns a random key.
func NewKey() Key {
	material := make([]byte, KeySize)
	rand.Read(material)
	return Key{New(string(material))}
}

// ParseKey reads a key from base64.
func ParseKey(text string) (Key, error) {
	material, err := base64.StdEncoding.DecodeString(strings.TrimSpace(text))
	if err != nil || len(material) != KeySize {
		return Key{}, fmt.Errorf("a key is %d bytes in base64, as from `openssl rand -base64 %[1]d`", KeySize)
	}
	return Key{New(string(material))}, nil
}

// Encode returns the key in the form that ParseKey reads.
func (k Key) Encode() Value {
	return New(base64.StdEncoding.EncodeToString([]byte(k.material.Reveal())))
}

// Equal reports whether two keys are the same.
func (k Key) Equal(other Key) bool {
	return hmac.Equal([]byte(k.material.Reveal()), []byte(other.material.Reveal()))
}

// Derive returns a key of its own for a purpose.
func (k Key) Derive(purpose string) Key {
	mac := k.MAC()
	mac.Write(frame([]string{"derive", purpose}))
	return Key{New(string(mac.Sum(nil)))}
}

// Seal encrypts v so that it opens only for the same place, such as a server's id and a name.
func (k Key) Seal(v Value, place ...string) []byte {
	nonce := make([]byte, chacha20poly1305.NonceSizeX)
	rand.Read(nonce)
	return k.aead().Seal(nonce, nonce, []byte(v.Reveal()), frame(place))
}

// Open reverses Seal.
func (k Key) Open(sealed []byte, place ...string) (Value, error) {
	const size = chacha20poly1305.NonceSizeX
	if len(sealed) < size {
		return Value{}, ErrUnsealable
	}
	plain, err := k.aead().Open(nil, sealed[:size], sealed[size:], frame(place))
	if err != nil {
		return Value{}, ErrUnsealable
	}
	return New(string(plain)), nil
}

// MAC returns a new HMAC-SHA-256 under the key.
func (k Key) MAC() hash.Hash {
	return hmac.New(sha256.New, []byte(k.material.Reveal()))
}

// Sign returns text with a signature in front that binds it to a place. The text stays readable.
func (k Key) Sign(text string, place ...string) string {
	mac := k.MAC()
	mac.Write(frame(place))
	mac.Write(frame([]string{text}))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:16]) + "." + text
}

// Verify returns the text that Sign was given, if it was signed for the same place.
func (k Key) Verify(signed string, place ...string) (text string, ok bool) {
	_, text, _ = strings.Cut(signed, ".")
	if !hmac.Equal([]byte(signed), []byte(k.Sign(text, place...))) {
		return "", false
	}
	return text, true
}

func (k Key) aead() cipher.AEAD {
	aead, err := chacha20poly1305.NewX([]byte(k.material.Reveal()))
	if err != nil {
		panic("secret: use of the zero Key")
	}
	return aead
}

// frame joins parts with their lengths, so that no two lists give the same bytes.
func frame(parts []string) []byte {
	var framed []byte
	for _, part := range parts {
		framed = append(binary.AppendUvarint(framed, uint64(len(part))), part...)
	}
	return framed
}
