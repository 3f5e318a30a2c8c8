package router

import (
	"context"

	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
)

func (r *Router) listJobs(ctx context.Context, who *caller, request *heddlev1.ListJobsRequest) (*heddlev1.ListJobsResponse, error) {
	if request.Node != "" {
		c, err := who.homeOf(request.Node)
		if err != nil {
			return nil, err
		}
		return ask[*heddlev1.ListJobsResponse](ctx, r, who, c, request)
	}
	p, err := list[*heddlev1.Job]{
		order: func(a, b *heddlev1.Job) int {
			if request.NewestFirst {
				a, b = b, a
			}
			return a.SubmittedAt.AsTime().Compare(b.SubmittedAt.AsTime())
		},
		fetch: func(ctx context.Context, c *cluster, token string, size int32) ([]*heddlev1.Job, string, error) {
			one := proto.CloneOf(request)
			one.PageToken, one.PageSize = token, size
			response, err := ask[*heddlev1.ListJobsResponse](ctx, r, who, c, one)
			return response.GetJobs(), response.GetNextPageToken(), err
		},
	}.page(ctx, who, request)
	return &heddlev1.ListJobsResponse{Jobs: p.items, NextPageToken: p.next, MissingClusters: p.missing}, err
}

func (r *Router) listNodes(ctx context.Context, who *caller, request *heddlev1.ListNodesRequest) (*heddlev1.ListNodesResponse, error) {
	p, err := list[*heddlev1.Node]{
		fetch: func(ctx context.Context, c *cluster, token string, size int32) ([]*heddlev1.Node, string, error) {
			one := proto.CloneOf(request)
			one.PageToken, one.PageSize = token, size
			response, err := ask[*heddlev1.ListNodesResponse](ctx, r, who, c, one)
			return response.GetNodes(), response.GetNextPageToken(), err
		},
	}.page(ctx, who, request)
	return &heddlev1.ListNodesResponse{Nodes: p.items, NextPageToken: p.next, MissingClusters: p.missing}, err
}

func (r *Router) listQueues(ctx context.Context, who *caller, request *heddlev1.ListQueuesRequest) (*heddlev1.ListQueuesResponse, error) {
	p, err := list[*heddlev1.Queue]{
		fetch: func(ctx context.Context, c *cluster, token string, size int32) ([]*heddlev1.Queue, string, error) {
			one := proto.CloneOf(request)
			one.PageToken, one.PageSize = token, size
			response, err := ask[*heddlev1.ListQueuesResponse](ctx, r, who, c, one)
			return response.GetQueues(), response.GetNextPageToken(), err
		},
	}.page(ctx, who, request)
	return &heddlev1.ListQueuesResponse{Queues: p.items, NextPageToken: p.next, MissingClusters: p.missing}, err
}

func (r *Router) listUsage(ctx context.Context, who *caller, request *heddlev1.ListUsageRequest) (*heddlev1.ListUsageResponse, error) {
	if request.Queue != "" {
		c, err := who.homeOf(request.Queue)
		if err != nil {
			return nil, err
		}
		return ask[*heddlev1.ListUsageResponse](ctx, r, who, c, request)
	}
	p, err := list[*heddlev1.Usage]{
		fetch: func(ctx context.Context, c *cluster, token string, size int32) ([]*heddlev1.Usage, string, error) {
			one := proto.CloneOf(request)
			one.PageToken, one.PageSize = token, size
			response, err := ask[*heddlev1.ListUsageResponse](ctx, r, who, c, one)
			return response.GetUsage(), response.GetNextPageToken(), err
		},
	}.page(ctx, who, request)
	return &heddlev1.ListUsageResponse{Usage: p.items, NextPageToken: p.next, MissingClusters: p.missing}, err
}
