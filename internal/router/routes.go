package router

import (
	"context"
	"errors"
	"iter"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
)

const publicPackage = "heddle.v1"

// route says what becomes of one call. It has one of its two fields.
type route struct {
	// to finds the one cluster that answers it.
	to func(*view, proto.Message) (*cluster, error)
	// answer is for a call that may need several.
	answer func(*Router, context.Context, *caller, proto.Message) (proto.Message, error)
}

// routes has every public call, by SERVICE/CALL. A test holds that.
func routes() map[string]route {
	all := map[string]route{
		"JobService/ChooseHome":   answered((*Router).chooseHome),
		"JobService/SubmitJob":    answered((*Router).submitJob),
		"JobService/SubmitJobs":   answered((*Router).submitJobs),
		"JobService/ExplainJob":   answered((*Router).explainJob),
		"JobService/ListJobs":     answered((*Router).listJobs),
		"NodeService/ListNodes":   answered((*Router).listNodes),
		"QueueService/ListQueues": answered((*Router).listQueues),
		"QueueService/ListUsage":  answered((*Router).listUsage),
		"ShimService/Schedule":    {to: refused("a shim's session does not go through a router; give the shim its cluster's managers")},
	}
	add := func(to func(*view, proto.Message) (*cluster, error), services map[string]string) {
		for service, calls := range services {
			for call := range strings.FieldsSeq(calls) {
				all[service+"/"+call] = route{to: to}
			}
		}
	}
	add(bySubject, map[string]string{
		"JobService":          "RerunJob CancelJob HoldJob ReleaseJob UpdateJob GetJob ListTasks WatchJob ReadLog WriteInput ResizeTerminal",
		"PortService":         "OpenConnection ReadConnection WriteConnection CloseConnection",
		"NodeService":         "WatchNode DrainNode ResumeNode RemoveNode",
		"RolloutService":      "StartRollout PromoteRollout RollBack Scale ResizeTask RestartTask",
		"CoordinationService": "Arrive SetValue GetValue ListValues AcquireLock ReleaseLock GetLock Announce Discover",
		"MasterService": `Register ReadEvents SetAsks LaunchTask StopTask ReleaseAllocations ResizeAllocation SetAllocationClass
			ReinitializeTask CommitTask RollBackTask DeclareReady ReportProgress Finish`,
	})
	add(toOwn, map[string]string{
		"ClusterService":    "GetCluster ListSamples Backup",
		"FederationService": "GetCard AddPeer RemovePeer MapUser ListPeers",
		"NodeService":       "CreateJoinToken",
		"QueueService":      "GetQueueFile ApplyQueueFile",
		"RouterService":     "AddRouter RenewRouter RemoveRouter ListRouters",
		"ShimService":       "AddShim RenewShim RemoveShim ListShims",
		"UserService":       "AddUser UpdateUser RenewUser RevokeUser ListUsers",
	})
	return all
}

func bySubject(v *view, request proto.Message) (*cluster, error) {
	return v.homeOf(subjectOf(request.ProtoReflect()))
}

func toOwn(v *view, _ proto.Message) (*cluster, error) { return v.own, nil }

func refused(why string) func(*view, proto.Message) (*cluster, error) {
	return func(*view, proto.Message) (*cluster, error) {
		return nil, connect.NewError(connect.CodeUnimplemented, errors.New(why))
	}
}

func answered[Request, Response proto.Message](f func(*Router, context.Context, *caller, Request) (Response, error)) route {
	return route{answer: func(r *Router, ctx context.Context, who *caller, request proto.Message) (proto.Message, error) {
		return f(r, ctx, who, request.(Request))
	}}
}

// publicMethods yields every call of the public API, with its key in routes.
func publicMethods() iter.Seq2[string, protoreflect.MethodDescriptor] {
	return func(yield func(string, protoreflect.MethodDescriptor) bool) {
		var files []protoreflect.FileDescriptor
		protoregistry.GlobalFiles.RangeFilesByPackage(heddlev1.File_heddle_v1_job_proto.Package(), func(file protoreflect.FileDescriptor) bool {
			files = append(files, file)
			return true
		})
		for _, file := range files {
			for i := range file.Services().Len() {
				service := file.Services().Get(i)
				for j := range service.Methods().Len() {
					if method := service.Methods().Get(j); !yield(string(service.Name())+"/"+string(method.Name()), method) {
						return
					}
				}
			}
		}
	}
}

func procedureOf(method protoreflect.MethodDescriptor) string {
	return "/" + string(method.Parent().FullName()) + "/" + string(method.Name())
}
