package auth

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// ThrottledHeader carries, on a call that a proxy forwards, which limit it has lately held that master to.
const ThrottledHeader = "Heddle-Throttled"

// ErrTokenExpired says that an attempt's token was good once.
var ErrTokenExpired = errors.New("the task's token has expired; read $HEDDLE_TOKEN_FILE again")

// Attempt is who holds a task's token.
type Attempt struct {
	Incarnation string `json:"inc"`
	Job         string `json:"job"`
	Rank        int32  `json:"rank"`
	Number      int32  `json:"attempt"`
	Node        string `json:"node"`
}

// attemptHeader is {"alg":"HS256","typ":"JWT"}, as a token begins.
const attemptHeader = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9."

type attemptClaims struct {
	Attempt
	jwt.RegisteredClaims
}

// SignAttempt makes a task's token. The manager and each proxy have keys of their own, so none accepts another's tokens.
func SignAttempt(key []byte, a Attempt, expires time.Time) (string, error) {
	// Every launch signs one, and jwt.Token would take twice as long, over a header that never changes and a whole number.
	claims, err := json.Marshal(struct {
		Attempt
		Expires int64 `json:"exp"`
	}{a, expires.Unix()})
	if err != nil {
		return "", err
	}
	token := base64.RawURLEncoding.AppendEncode(append(make([]byte, 0, 256), attemptHeader...), claims)
	signature, err := jwt.SigningMethodHS256.Sign(string(token), key)
	return string(base64.RawURLEncoding.AppendEncode(append(token, '.'), signature)), err
}

// CheckAttempt returns who holds a token that SignAttempt made with key.
func CheckAttempt(key []byte, token string, now time.Time) (Attempt, error) {
	var claims attemptClaims
	_, err := jwt.ParseWithClaims(token, &claims, func(*jwt.Token) (any, error) { return key, nil },
		jwt.WithValidMethods([]string{jwt.SigningMethodHS256.Name}), jwt.WithExpirationRequired(), jwt.WithTimeFunc(func() time.Time { return now }))
	switch {
	case errors.Is(err, jwt.ErrTokenExpired):
		return Attempt{}, ErrTokenExpired
	case err != nil:
		return Attempt{}, fmt.Errorf("the task's token is not one that this server signed; send it to $HEDDLE_ENDPOINT: %w", err)
	}
	return claims.Attempt, nil
}
