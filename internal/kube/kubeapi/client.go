package kubeapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// Timeout is how long the server may work on one call.
const Timeout = 10 * time.Second

// Client reaches one API server. Its requests go to the core group unless they are given a path.
type Client struct{ *rest.RESTClient }

// New returns a client that speaks protobuf.
func New(config *rest.Config) (*Client, error) {
	scheme := runtime.NewScheme()
	groups := runtime.NewSchemeBuilder(v1.AddToScheme, coordinationv1.AddToScheme, policyv1.AddToScheme, storagev1.AddToScheme)
	if err := groups.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.APIPath, config.GroupVersion = "/api", &v1.SchemeGroupVersion
	config.ContentType = runtime.ContentTypeProtobuf
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("making a client for the API server %s: %w", config.Host, err)
	}
	return &Client{client}, nil
}

// Refused reports whether a write that failed with err is known to have had no effect.
func Refused(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return false
	}
	code := status.Status().Code
	return code >= http.StatusBadRequest && code < http.StatusInternalServerError && code != http.StatusRequestTimeout
}

// Reach returns an error if the server gives no answer. A refusal is an answer.
func (c *Client) Reach(ctx context.Context) error {
	if err := c.Get().AbsPath("/version").Timeout(Timeout).MaxRetries(0).Do(ctx).Error(); !Refused(err) {
		return err
	}
	return nil
}

// about starts a request that is sent once, so that the caller sees each outcome.
func (c *Client) about(verb string, pod *v1.Pod) *rest.Request {
	return c.Verb(verb).Namespace(pod.Namespace).Resource("pods").Name(pod.Name).Timeout(Timeout).MaxRetries(0)
}

// Reread returns the pod that has this one's name now.
func (c *Client) Reread(ctx context.Context, pod *v1.Pod) (*v1.Pod, error) {
	now := &v1.Pod{}
	return now, c.about(http.MethodGet, pod).Do(ctx).Into(now)
}

// Bind binds the pod, and no other of its name. The annotations go onto the pod in the same write.
func (c *Client) Bind(ctx context.Context, pod *v1.Pod, node string, annotations map[string]string, dryRun bool) error {
	request := c.about(http.MethodPost, pod).SubResource("binding").Body(&v1.Binding{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Annotations: annotations},
		Target:     v1.ObjectReference{Kind: "Node", Name: node},
	})
	if dryRun {
		request.Param("dryRun", metav1.DryRunAll)
	}
	return request.Do(ctx).Error()
}

// Evict deletes the pod, and no other of its name, if its disruption budget allows that. A pod that has gone is no error.
func (c *Client) Evict(ctx context.Context, pod *v1.Pod, dryRun bool) error {
	options := &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: options}
	err := c.about(http.MethodPost, pod).SubResource("eviction").Body(eviction).Do(ctx).Error()
	if err == nil || apierrors.IsNotFound(err) {
		return nil
	}
	// If another pod has taken the name, the server answers for that one: with a conflict, or first with its budget's refusal.
	if apierrors.IsConflict(err) || apierrors.IsTooManyRequests(err) {
		if now, unread := c.Reread(ctx, pod); apierrors.IsNotFound(unread) || unread == nil && now.UID != pod.UID {
			return nil
		}
	}
	return err
}

// SetCondition sets one condition of a pod. With ifUnchanged, it fails with a conflict if the pod is newer than this copy.
func (c *Client) SetCondition(ctx context.Context, pod *v1.Pod, condition v1.PodCondition, ifUnchanged bool) error {
	metadata := map[string]any{"uid": pod.UID}
	if ifUnchanged {
		metadata["resourceVersion"] = pod.ResourceVersion
	}
	patch, err := json.Marshal(map[string]any{"metadata": metadata, "status": map[string]any{"conditions": []v1.PodCondition{condition}}})
	if err != nil {
		return err
	}
	return c.about(http.MethodPatch, pod).SubResource("status").SetHeader("Content-Type", string(types.StrategicMergePatchType)).Body(patch).Do(ctx).Error()
}

// Warn records an event about a pod.
func (c *Client) Warn(ctx context.Context, pod *v1.Pod, reason, message string) error {
	now := metav1.Now()
	return c.Post().Namespace(pod.Namespace).Resource("events").Timeout(Timeout).Body(&v1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", pod.UID, now.UnixNano())},
		InvolvedObject: v1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Type:           v1.EventTypeWarning, Reason: reason, Message: message, Count: 1, FirstTimestamp: now, LastTimestamp: now,
		Source: v1.EventSource{Component: pod.Spec.SchedulerName},
	}).Do(ctx).Error()
}

// Leases starts a request about a namespace's leases.
func (c *Client) Leases(verb, namespace string) *rest.Request {
	return c.Verb(verb).AbsPath("/apis/coordination.k8s.io/v1").Namespace(namespace).Resource("leases")
}
