package config

import (
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestSubjectMatchesAsItsExpression(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern, subject := rapid.StringMatching(`[ab/*]{0,6}`).Draw(t, "pattern"), rapid.StringMatching(`[ab/]{0,6}`).Draw(t, "subject")
		want := regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", ".*") + "$").MatchString(subject)
		if matchesSubject(pattern, subject) != want {
			t.Errorf("want %t", want)
		}
	})
}

func TestPatternMustNameAnOwner(t *testing.T) {
	for pattern, want := range map[string]bool{
		"*": false, "**": false, "*:*": false, "r*": false, "repo:*": false, "repo:*/*": false, "repo:*/site:*": false, "repo:acme*": false, "repo:/*": false,
		"*:ref:refs/heads/main": false, "system:*": false, "system:serviceaccount*": false, "system:serviceaccount:*": false,
		"system:serviceaccount:*:runner": false, "project_path:*": false, "spiffe://*": false,
		"ci@*": false, "ci@acme.test*": false, "user:ci@*": false, "repo:acme@*": true,
		"repo:acme/*": true, "repo:acme@123456/*": true, "repo:acme/site:ref:refs/tags/v*": true, "repo:acme/site:pull_request": true,
		"system:serviceaccount:ci:*": true, "project_path:acme/*": true, "spiffe://acme.test/ns/*": true, "1078691503500": true,
	} {
		if err := (Trust{Issuer: "https://issuer.test", Audience: "a", Subject: pattern}).Check(); (err == nil) != want {
			t.Errorf("%s: %v", pattern, err)
		}
	}
}
