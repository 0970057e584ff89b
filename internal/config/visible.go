package config

import (
	"strconv"
	"strings"
	"unicode"
)

// Visible writes out the characters that could hide or reorder what a server or an agent has sent.
func Visible(text string) string {
	hidden := func(r rune) bool {
		return r != '\n' && r != '\t' && (!unicode.IsPrint(r) || r > unicode.MaxASCII &&
			(r == '\u2800' || unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)))
	}
	if text = strings.ReplaceAll(text, "\r\n", "\n"); !strings.ContainsFunc(text, hidden) {
		return text
	}
	var shown strings.Builder
	for _, r := range text {
		if hidden(r) {
			shown.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			shown.WriteRune(r)
		}
	}
	return shown.String()
}
