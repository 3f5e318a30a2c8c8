package doctor

import (
	"crypto/x509"
	"strings"
	"testing"
	"time"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/auth"
)

func want(t *testing.T, f Finding, status Status, text string) {
	t.Helper()
	if f.Status != status || !strings.Contains(f.Message, text) || (f.Advice == "") != (status == OK) {
		t.Errorf("got %+v, want %s with %q, and advice unless it is ok", f, status, text)
	}
}

func TestASlowAnswerIsNoSkew(t *testing.T) {
	now := time.Unix(1e9, 0)
	want(t, checkSkew(now, now.Add(8*time.Second), now.Add(10*time.Second)), OK, "agrees")
	want(t, checkSkew(now, now.Add(time.Minute), now), Warning, "1m behind")
	want(t, checkSkew(now, now.Add(-48*time.Hour), now), Problem, "2d ahead")
}

func TestCertificates(t *testing.T) {
	const day = 24 * time.Hour
	founded := time.Unix(1e9, 0)
	issue := func(at time.Time) (*x509.Certificate, *x509.CertPool) {
		certificate, key, err := auth.NewAuthority("test", founded)
		if err != nil {
			t.Fatal(err)
		}
		authority, _ := auth.LoadAuthority(certificate, key)
		settings, _ := authority.ServerTLS(nil, at)
		leaf, _ := x509.ParseCertificate(settings.Certificates[0].Certificate[0])
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM([]byte(authority.PEM()))
		return leaf, roots
	}
	late := founded.Add((20*365 - 100) * day)
	leaf, roots := issue(founded)
	other, otherRoots := issue(late)
	want(t, checkCertificate("m:1", leaf, roots, founded), OK, "good until")
	want(t, checkCertificate("m:1", leaf, roots, founded.Add(-30*day)), Problem, "not valid now")
	want(t, checkCertificate("m:1", leaf, otherRoots, founded), Problem, "another cluster")
	want(t, checkCertificate("m:1", other, otherRoots, late), Warning, "authority ends")
}

func TestNodesAreNamedByWhatAilsThem(t *testing.T) {
	good := &heddlev1.Node{Name: "good", State: "ready", Address: "10.0.0.1", Version: "v2"}
	want(t, checkNodes([]*heddlev1.Node{good}, "v2")[0], OK, "1 node")
	want(t, checkNodes(nil, "v2")[0], Warning, "none")
	bad := &heddlev1.Node{Name: "bad", State: "lost", Address: "127.0.0.1", Version: "v1", Isolation: "none"}
	findings := checkNodes([]*heddlev1.Node{good, bad}, "v2")
	for i, text := range []string{"silent: bad", "no limits on tasks: bad", "cannot reach: bad"} {
		want(t, findings[i], Warning, text)
	}
	want(t, findings[3], Note, "than the manager: bad")
}
