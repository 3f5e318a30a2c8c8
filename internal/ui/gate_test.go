package ui

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestOnlyABrowserThatOpenedALinkGetsIn(t *testing.T) {
	g := newGate()
	handler := g.guard(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }))
	ask := func(want int, method, host, path string, headers ...string) http.Header {
		t.Helper()
		request, answer := httptest.NewRequest(method, "http://"+host+path, nil), httptest.NewRecorder()
		for _, header := range headers {
			name, value, _ := strings.Cut(header, ": ")
			request.Header.Set(name, value)
		}
		if handler.ServeHTTP(answer, request); answer.Code != want || answer.Header().Get("Content-Security-Policy") != policy {
			t.Errorf("%s %s%s with %q: got %d and %v, want %d", method, host, path, headers, answer.Code, answer.Header(), want)
		}
		return answer.Header()
	}
	const here = "127.0.0.1:8420"
	replaced, link := g.invite(), g.invite()
	ask(http.StatusForbidden, http.MethodGet, here, replaced)
	ask(http.StatusForbidden, http.MethodGet, here, g.prefix+"/?secret=")
	ask(http.StatusMisdirectedRequest, http.MethodGet, "rebound.example", link)
	cookie, _, _ := strings.Cut("Cookie: "+ask(http.StatusSeeOther, http.MethodGet, here, link).Get("Set-Cookie"), ";")
	ask(http.StatusForbidden, http.MethodGet, here, link)
	ask(http.StatusSeeOther, http.MethodGet, here, link, cookie)
	ask(http.StatusNoContent, http.MethodGet, "localhost:9000", g.prefix+"/jobs", cookie)
	ask(http.StatusForbidden, http.MethodGet, here, "/jobs", cookie)
	ask(http.StatusForbidden, http.MethodGet, here, g.prefix+"/jobs", cookie+"x")
	ask(http.StatusMisdirectedRequest, http.MethodGet, "rebound.example", g.prefix+"/jobs", cookie)
	ask(http.StatusNoContent, http.MethodPost, here, g.prefix+"/cancel", cookie, "Sec-Fetch-Site: same-origin")
	ask(http.StatusForbidden, http.MethodPost, here, g.prefix+"/cancel", cookie, "Sec-Fetch-Site: same-site")
}

func TestTheViewListensOnlyOnLoopback(t *testing.T) {
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0", "8420"} {
		if _, err := Listen(nil, address); err == nil || !strings.Contains(err.Error(), address) {
			t.Errorf("listening on %s: %v", address, err)
		}
	}
}
