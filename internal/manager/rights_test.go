package manager

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// Groups of identities, as docs/security.md speaks of them.
const (
	owners   = "owner admin peerRouterAsOwner"
	users    = owners + " otherUser queueAdmin peerRouterAsAdmin"
	ownTasks = "master task"
	hosts    = "node proxy"
	members  = hosts + " otherNode otherProxy"
	everyone = "*"
	none     = ""
)

// right says who gets past the check of the caller, with one request. All others must be refused.
// Most requests are faulty in a way that is found only after that check, so that they change nothing.
type right struct {
	service, calls, request, may string
}

func (r right) allows(name string) bool {
	return r.may == everyone || slices.Contains(strings.Fields(r.may), name)
}

// everyRight yields each call of each row of the table, as SERVICE/CALL.
func everyRight(yield func(string, right) bool) {
	for _, r := range rights {
		for method := range strings.FieldsSeq(r.calls) {
			if !yield(r.service+"/"+method, r) {
				return
			}
		}
	}
}

const (
	byID        = `{"id":"$job"}`
	byJob       = `{"job":"$job"}`
	unknownName = `{"name":"?"}`
	idleSpec    = `{"spec":{"wait_for_nodes":true,"require":{"no":"such"},"groups":[{"command":["true"]}]}}`
	applicant   = `{"applicant":{"key":$key,"node":"node","session":{"job":"$job","number":1}}}`
	directing   = "ReadEvents SetAsks LaunchTask StopTask ReleaseAllocations ResizeAllocation SetAllocationClass ReinitializeTask CommitTask RollBackTask DeclareReady ReportProgress Finish"
)

var rights = []right{
	{"JobService", "SubmitJob ChooseHome ExplainJob", idleSpec, users},
	{"JobService", "SubmitJobs", `{"requests":[` + idleSpec + `]}`, users},
	{"JobService", "GetJob", `{"id":"$job","with_env":true}`, owners},
	{"JobService", "GetJob ExplainJob WatchJob", byID, users},
	{"JobService", "ListJobs", `{"all_users":true}`, users},
	{"JobService", "ListTasks", byJob, users},
	{"JobService", "RerunJob", byID, owners},
	{"JobService", "CancelJob HoldJob ReleaseJob", byID, owners + " queueAdmin"},
	{"JobService", "UpdateJob", `{"id":"$job","priority":0}`, owners + " queueAdmin"},
	{"JobService", "WatchJob", `{"id":"$job","outputs":true}`, owners},
	{"JobService", "ReadLog WriteInput", byJob, owners},
	{"JobService", "ReadLog WriteInput", `{"job":"$job","guest":1}`, owners + " " + ownTasks},
	{"JobService", "ReadLog WriteInput", `{"job":"$standIn"}`, "admin otherUser peerManager"},
	{"JobService", "ResizeTerminal", `{"job":"$job","terminal":{"rows":1,"columns":1}}`, owners},
	{"JobService", "ResizeTerminal", `{"job":"$job","guest":1,"terminal":{"rows":1,"columns":1}}`, owners + " " + ownTasks},
	{"PortService", "OpenConnection ReadConnection WriteConnection CloseConnection", byJob, owners},
	{"RolloutService", "StartRollout PromoteRollout RollBack", byID, owners},
	{"RolloutService", "Scale", byID, owners + " queueAdmin"},
	{"RolloutService", "ResizeTask RestartTask", `{"job":"$job","resources":{"gpu":1}}`, owners + " " + ownTasks},

	{"MasterService", "Register", byJob, "master"},
	{"MasterService", "Register", `{"job":"$external"}`, owners},
	{"MasterService", "Register", `{"job":"$standIn"}`, "peerJob"},
	{"MasterService", directing, `{"session":{"job":"$job"}}`, "master"},
	{"MasterService", directing, `{"session":{"job":"$external"}}`, owners},
	{"MasterService", directing, `{"session":{"job":"$standIn"}}`, "peerJob"},
	{"MasterService", "LaunchTask", `{"session":{"job":"$job"},"beside":{"rank":0}}`, owners + " " + ownTasks},
	{"MasterService", "StopTask", `{"session":{"job":"$job"},"guest":true}`, owners + " " + ownTasks},
	{"CoordinationService", "Arrive SetValue AcquireLock ReleaseLock Announce", byJob, ownTasks},
	{"CoordinationService", "GetValue ListValues GetLock Discover", byJob, owners + " " + ownTasks + " ownersOtherTask"},

	{"ClusterService", "GetCluster ListSamples", `{}`, users},
	{"ClusterService", "Backup", `{}`, "admin"},
	{"NodeService", "ListNodes", `{}`, users},
	{"NodeService", "WatchNode", `{"name":"node"}`, users},
	{"NodeService", "DrainNode ResumeNode RemoveNode", unknownName, "admin"},
	{"NodeService", "CreateJoinToken", `{}`, "admin"},
	{"QueueService", "ListQueues GetQueueFile ListUsage", `{}`, users},
	{"QueueService", "ApplyQueueFile", `{}`, "admin"},
	{"UserService", "AddUser UpdateUser RenewUser RevokeUser", unknownName, "admin"},
	{"UserService", "ListUsers", `{}`, "admin"},
	{"ShimService", "ListShims", `{}`, users},
	{"ShimService", "AddShim RenewShim RemoveShim", unknownName, "admin"},
	{"ShimService", "Schedule", `{}`, "shim"},
	{"RouterService", "ListRouters", `{}`, users},
	{"RouterService", "AddRouter RenewRouter RemoveRouter", unknownName, "admin"},
	{"FederationService", "GetCard ListPeers", `{}`, users},
	{"FederationService", "AddPeer", `{"card":$card}`, "admin"},
	{"FederationService", "RemovePeer MapUser", `{}`, "admin"},

	{"DirectoryService", "GetDirectory", `{}`, "router"},
	{"PeerService", "Sync", `{}`, "peerManager"},
	{"PeerService", "Survey", `{}`, "peerRouterAsOwner peerRouterAsAdmin"},
	{"PeerService", "OpenStandIn", externalSpec, "peerJob otherPeerJob"},
	{"PeerService", "Steer ReadNews", `{"stand_in":{"job":"$standIn","incarnation":"$incarnation"}}`, "peerJob"},

	// To join and to renew, the proof is in the request.
	{"AgentService", "Join", `{"secret":"$joinSecret"}`, everyone},
	{"AgentService", "Join", `{"secret":"1.9999999999.0"}`, none},
	{"CertificateService", "Renew", `$renewal`, everyone},
	{"CertificateService", "Renew", `$removedRenewal`, none},
	{"AgentService", "Session", `{}`, "node otherNode"},
	// A standby answers this too, and has no records.
	{"LeaderService", "AwaitLead", `{}`, members + " removedNode"},
	{"TokenService", "RenewToken FailJob", `{"key":$key,"node":"node"}`, hosts},
	{"GrantService", "WatchNodes", `{}`, members},
	{"GrantService", "IssueGrant ListNames ShowAsks WatchSession", applicant, hosts},
	{"SpreadService", "GetPlan SetShares Introduce Relay", applicant, hosts},
}

// servedElsewhere has the calls of lone proxies and of nodes. The tests of internal/placement try the second at a node.
var servedElsewhere = []string{"SwapService/SwapTokens", "PlacementService/Place"}

// spoiling has the calls that change a job whatever their request, so that the next call needs another.
var spoiling = []string{"CancelJob", "HoldJob", "Register", "FailJob"}

// everyCall returns the calls of all of Heddle's services, by SERVICE/CALL.
func everyCall(t *testing.T) map[string]protoreflect.MethodDescriptor {
	calls := map[string]protoreflect.MethodDescriptor{}
	for file := range protoregistry.GlobalFiles.RangeFiles {
		for i := 0; i < file.Services().Len() && strings.HasPrefix(string(file.Package()), "heddle."); i++ {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				calls[string(service.Name())+"/"+string(service.Methods().Get(j).Name())] = service.Methods().Get(j)
			}
		}
	}
	// The registry has only the packages that this test is linked with.
	declared := 0
	for _, path := range append(must(filepath.Glob("../../api/heddle/*/*.proto")), must(filepath.Glob("../proto/heddle/*/*/*.proto"))...) {
		declared += len(regexp.MustCompile(`(?m)^\s*rpc `).FindAll(must(os.ReadFile(path)), -1))
	}
	if declared != len(calls) {
		t.Fatalf("the protocol has %d calls, and the registry %d; import the missing package here", declared, len(calls))
	}
	return calls
}

func refuses(code string) bool { return code == "unauthenticated" || code == "permission_denied" }

func admits(code string) bool {
	return slices.Contains([]string{"ok", "invalid_argument", "not_found", "failed_precondition"}, code)
}

func TestEveryCallWithEveryIdentity(t *testing.T) {
	c := newCast(t)
	untried, names := maps.Clone(c.calls), slices.Sorted(maps.Keys(c.identities))
	for call, r := range everyRight {
		delete(untried, call)
		for name := range strings.FieldsSeq(r.may) {
			if name != everyone && !slices.Contains(names, name) {
				t.Fatalf("the table has the unknown identity %s", name)
			}
		}
		for _, name := range names {
			code, answer := c.call(name, call, r.request)
			// A peer's pass for something that is not its own is told that the thing is gone.
			refused := refuses(code) || code == "aborted" && strings.Contains(strings.ToLower(name), "peer")
			if want := r.allows(name); want && !admits(code) || !want && !refused {
				t.Errorf("%s %s as %s got %.200s; it is for: %s", call, r.request, name, answer, r.may)
			}
			if strings.Contains(answer, private) && !slices.Contains(strings.Fields(owners+" "+hosts), name) {
				t.Errorf("%s shows %s the job's command or environment: %s", call, name, answer)
			}
			if admits(code) && slices.Contains(spoiling, filepath.Base(call)) {
				c.startJobs()
			}
		}
	}
	t.Logf("%d calls, with %d identities", len(c.calls), len(names))
	for _, call := range servedElsewhere {
		delete(untried, call)
		for _, name := range names {
			if code, answer := c.call(name, call, `{}`); code != "404" {
				t.Errorf("%s as %s got %s from the manager", call, name, answer)
			}
		}
	}
	for call := range untried {
		t.Errorf("%s is not in the table", call)
	}
	for name := range strings.FieldsSeq(owners) {
		if _, answer := c.call(name, "JobService/GetJob", `{"id":"$job","with_env":true}`); !strings.Contains(answer, private) {
			t.Errorf("%s is not shown the job's environment: %s", name, answer)
		}
	}
}
