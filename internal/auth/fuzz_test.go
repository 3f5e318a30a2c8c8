package auth

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

func FuzzJoinToken(f *testing.F) {
	key, now := []byte("key"), time.Unix(1000, 0)
	secret := JoinSecret(key, now, now.Add(time.Hour))
	good := JoinToken{Managers: []string{"a:1", "[::1]:2"}, Secret: secret}.Text()
	for _, text := range []string{good, "\ufeff" + good[:40] + "\r\n " + good[40:], good[:len(good)-1], good[1:]} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		token, err := ParseJoinToken(text)
		if err != nil {
			if strings.Contains(err.Error(), secret) {
				t.Fatalf("the error has the secret: %v", err)
			}
			return
		}
		if again, err := ParseJoinToken(token.Text()); err != nil || !reflect.DeepEqual(again, token) {
			t.Fatalf("%+v reads back as %+v, %v", token, again, err)
		}
		if _, err := CheckJoinSecret(key, token.Secret, now); (err == nil) != (token.Secret == secret) {
			t.Fatalf("the secret %q: %v", token.Secret, err)
		}
	})
}
