package auth

import "testing"

func TestBearerToken(t *testing.T) {
	for header, want := range map[string]string{"Bearer abc": "abc", "bearer  abc ": "abc", "": "", "Bearer": "", "Bearer  ": "", "Basic abc": "", "abc": ""} {
		if got := BearerToken(header); got != want {
			t.Errorf("the token of %q is %q, want %q", header, got, want)
		}
	}
}
