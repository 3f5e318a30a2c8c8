package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
)

const joinPrefix = "heddle-join-1/"

// ErrWrongCluster says that a server is not the manager that a join token pins.
var ErrWrongCluster = errors.New("the server there belongs to another cluster than the join token")

// JoinToken is all that a new agent needs: where the managers are, how to
// recognise them, and a secret that expires.
type JoinToken struct {
	Managers []string
	Pin      [sha256.Size]byte
	Secret   string
}

// Text writes the token as one word that needs no quoting in a shell.
func (t JoinToken) Text() string {
	return joinPrefix + strings.Join(t.Managers, ",") + "/" + hex.EncodeToString(t.Pin[:]) + "/" + t.Secret
}

// ParseJoinToken reads Text's result, however an editor or a terminal wrapped it.
// Its error never repeats the text, which holds a secret.
func ParseJoinToken(text string) (JoinToken, error) {
	text = strings.Join(strings.Fields(strings.TrimPrefix(text, "\ufeff")), "")
	rest, ok := strings.CutPrefix(text, joinPrefix)
	if !ok {
		return JoinToken{}, fmt.Errorf("this is not a join token, which starts with %q; copy the file join-token from the manager's folder", joinPrefix)
	}
	if parts := strings.Split(rest, "/"); len(parts) == 3 && parts[0] != "" && parts[2] != "" {
		if pin, err := hex.DecodeString(parts[1]); err == nil && len(pin) == sha256.Size {
			return JoinToken{Managers: strings.Split(parts[0], ","), Pin: [sha256.Size]byte(pin), Secret: parts[2]}, nil
		}
	}
	return JoinToken{}, errors.New("the join token is cut short or damaged; copy it again")
}

// Expires returns the time that the token says it ends. Only a manager can tell whether that is true.
func (t JoinToken) Expires() time.Time {
	_, expires, _ := timesOf(t.Secret)
	return expires
}

func timesOf(secret string) (issued, expires time.Time, _ error) {
	var nanoseconds, seconds int64
	_, err := fmt.Sscanf(secret, "%d.%d.", &nanoseconds, &seconds)
	return time.Unix(0, nanoseconds), time.Unix(seconds, 0), err
}

// TLS returns settings that accept only a manager under the pinned authority.
func (t JoinToken) TLS() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		// The authority is not known yet: VerifyConnection finds it in the chain by its pin.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			for _, ca := range state.PeerCertificates {
				if sha256.Sum256(ca.Raw) == t.Pin {
					_, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: poolOf(ca), DNSName: heddlev1.ServerName})
					return err
				}
			}
			return ErrWrongCluster
		},
	}
}

// JoinSecret signs its times with the cluster's join key, so tokens need no records.
// The time of issue is exact, so that it falls on one side of any revocation.
func JoinSecret(key []byte, issued, expires time.Time) string {
	stamps := fmt.Sprintf("%d.%d", issued.UnixNano(), expires.Unix())
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(stamps))
	return stamps + "." + hex.EncodeToString(mac.Sum(nil)[:16])
}

// CheckJoinSecret refuses a secret that JoinSecret did not make with key, or that has
// expired. It returns the time of issue, which the caller holds against revocations.
func CheckJoinSecret(key []byte, secret string, now time.Time) (time.Time, error) {
	issued, expires, err := timesOf(secret)
	if err != nil || !hmac.Equal([]byte(secret), []byte(JoinSecret(key, issued, expires))) {
		return time.Time{}, errors.New("the join token is not valid; get a new one with `heddle nodes token`")
	}
	if now.After(expires) {
		return time.Time{}, fmt.Errorf("the join token expired at %s; get a new one with `heddle nodes token`", expires.UTC().Format(time.RFC3339))
	}
	return issued, nil
}
