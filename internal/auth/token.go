package auth

import (
	"crypto/rand"
	"crypto/sha256"
	"strings"
)

// NewToken makes a user's bearer token.
func NewToken() string { return "heddle-user-" + rand.Text() }

// DigestOf returns what the store keeps of a token. Tokens are random, so a plain hash is enough.
func DigestOf(token string) []byte {
	digest := sha256.Sum256([]byte(token))
	return digest[:]
}

// BearerToken returns the token in the value of an Authorization header, or "" if that has none.
func BearerToken(header string) string {
	if scheme, token, _ := strings.Cut(header, " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}
