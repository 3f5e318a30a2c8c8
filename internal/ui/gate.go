package ui

import (
	"crypto/rand"
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
)

const (
	cookieName = "heddle"
	// policy lets a page load and run only this server's own files.
	policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

// gate lets in only the browsers that have opened a link. Other accounts on the machine can reach the port, and so can any web page.
type gate struct {
	// prefix begins every path. A browser sends a cookie to all ports of a host, such as one that `heddle forward`
	// has opened to somebody else's task, but only beneath the cookie's path, which that task cannot guess.
	prefix string
	// pass is the cookie's value.
	pass string
	// entered tells that the secret has been used.
	entered chan struct{}

	mu     sync.Mutex
	secret string // "" once it has been used
}

func newGate() *gate {
	return &gate{prefix: "/" + strings.ToLower(rand.Text()[:16]), pass: rand.Text(), entered: make(chan struct{}, 1)}
}

// invite returns the path of a link that replaces any earlier one.
func (g *gate) invite() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.secret = rand.Text()
	return g.prefix + "/?secret=" + g.secret
}

func (g *gate) redeem(secret string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.secret == "" || !same(secret, g.secret) {
		return false
	}
	g.secret = ""
	g.entered <- struct{}{}
	return true
}

func same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

func (g *gate) guard(pages http.Handler) http.Handler {
	pages = http.NewCrossOriginProtection().Handler(http.StripPrefix(g.prefix, pages))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		cookie, err := r.Cookie(cookieName)
		known := err == nil && same(cookie.Value, g.pass)
		switch secret := r.URL.Query().Get("secret"); {
		// Any port will do, for the sake of tunnels. Another name is a web site's that has been pointed here.
		case !isLoopback((&url.URL{Host: r.Host}).Hostname()):
			http.Error(w, "Open this view as 127.0.0.1 or localhost.", http.StatusMisdirectedRequest)
		case !strings.HasPrefix(r.URL.Path, g.prefix+"/"):
			http.Error(w, "Open the newest link that `heddle ui` has printed.", http.StatusForbidden)
		case secret != "" && r.Method == http.MethodGet && (known || g.redeem(secret)):
			http.SetCookie(w, &http.Cookie{Name: cookieName, Value: g.pass, Path: g.prefix + "/", HttpOnly: true, SameSite: http.SameSiteLaxMode})
			http.Redirect(w, r, g.prefix+"/", http.StatusSeeOther)
		case !known:
			http.Error(w, "A link works only once. Open the newest that `heddle ui` has printed.", http.StatusForbidden)
		default:
			pages.ServeHTTP(w, r)
		}
	})
}
