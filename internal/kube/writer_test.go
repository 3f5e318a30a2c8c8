package kube

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/heddle-scheduler/heddle/internal/kube/kubeapi"
)

// server stands in for an API server, with no network.
type server func(*http.Request) (code int, body string)

func (s server) RoundTrip(request *http.Request) (*http.Response, error) {
	answer := httptest.NewRecorder()
	code, body := s(request)
	answer.Header().Set("Content-Type", "application/json")
	answer.WriteHeader(code)
	answer.Body.WriteString(body)
	return answer.Result(), nil
}

func (s server) client(t *testing.T) *kubeapi.Client {
	api, err := kubeapi.New(&rest.Config{Host: "http://127.0.0.1", Transport: s, QPS: -1})
	if err != nil {
		t.Fatal(err)
	}
	return api
}

func TestABindingEndsOnlyWhenItsOutcomeIsKnown(t *testing.T) {
	const settle, never = 20 * time.Second, time.Hour
	for _, c := range []struct {
		name string
		// The first binding gets first and later ones later. From the time changes on, the pod is uid on node. Reads fail before readable.
		first, later               int
		uid, node                  string
		changes, readable, persist time.Duration
		want                       string
		after                      time.Duration
	}{
		{name: "taken", first: 201, want: "bound"},
		{name: "refused", first: 403, changes: never, want: "failed"},
		{name: "refused while nothing can be read", first: 403, readable: never, want: "failed"},
		{name: "refused, and taken when it persists", first: 429, later: 201, changes: never, persist: time.Minute, want: "bound"},
		{name: "refused for as long as it persists", first: 403, later: 403, changes: never, persist: time.Minute, want: "failed", after: time.Minute},
		{name: "unknown, then taken", first: 500, later: 201, changes: never, want: "bound"},
		{name: "unknown, and it lands after a refusal", first: 504, later: 403, uid: "u", node: "n", changes: settle / 2, want: "bound", after: settle / 2},
		{name: "unknown, and it never lands", first: 504, later: 403, changes: never, want: "failed", after: settle},
		{name: "unknown each time", first: 500, later: 500, changes: never, want: "failed", after: 2*settle - 3*time.Second},
		{name: "unknown until the server is back", first: 503, later: 503, uid: "u", node: "n", readable: 10 * settle, want: "bound", after: 10 * settle},
		{name: "bound by another", first: 409, uid: "u", node: "m", want: "gone"},
		{name: "replaced", first: 409, uid: "w", node: "n", want: "gone"},
	} {
		synctest.Test(t, func(t *testing.T) {
			start, next := time.Now(), c.first
			api := server(func(r *http.Request) (code int, body string) {
				uid, node := "u", ""
				switch age := time.Since(start); {
				case strings.HasSuffix(r.URL.Path, "/binding"):
					code, next = next, c.later
					return code, ""
				case age < c.readable:
					return http.StatusServiceUnavailable, ""
				case age >= c.changes:
					uid, node = c.uid, c.node
				}
				return http.StatusOK, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"uid": %q}, "spec": {"nodeName": %q}}`, uid, node)
			})
			w := &writer{api: api.client(t), slots: make(chan struct{}, 1), settle: settle}
			err := w.bind(t.Context(), &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "p", UID: "u"}}, "n", nil, c.persist)
			got := "failed"
			if err == nil {
				got = "bound"
			} else if errors.Is(err, errGone) {
				got = "gone"
			}
			if took := time.Since(start); got != c.want || took < c.after || took > c.after+5*time.Second {
				t.Errorf("%s: %s (%v) after %s; want %s after %s", c.name, got, err, took, c.want, c.after)
			}
		})
	}
}

func TestAPodWhoseNameAnotherHasTakenCountsAsEvicted(t *testing.T) {
	for _, c := range []struct {
		answer int
		uid    string
		gone   bool
	}{{404, "", true}, {409, "other", true}, {429, "other", true}, {409, "u", false}, {429, "u", false}} {
		api := server(func(r *http.Request) (int, string) {
			if r.Method == http.MethodGet {
				return http.StatusOK, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"uid": %q}}`, c.uid)
			}
			return c.answer, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": %d}`, c.answer)
		}).client(t)
		err := api.Evict(t.Context(), &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "p", UID: "u"}}, true)
		if (err == nil) != c.gone {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
