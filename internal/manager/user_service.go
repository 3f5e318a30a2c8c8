package manager

import (
	"context"
	"time"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/manager/core"
)

// userService serves heddle.v1.UserService.
type userService struct{ *Manager }

func (m userService) AddUser(ctx context.Context, request *heddlev1.AddUserRequest) (*heddlev1.AddUserResponse, error) {
	token := auth.NewToken()
	user, err := asUser(ctx, m.loop.Load(), func(c *core.Core, now time.Time, caller *core.User) (*heddlev1.User, error) {
		return c.AddUser(now, caller, request, auth.DigestOf(token))
	})
	return &heddlev1.AddUserResponse{User: user, Credentials: m.credentials(request.Name, token)}, err
}

func (m userService) UpdateUser(ctx context.Context, request *heddlev1.UpdateUserRequest) (*heddlev1.UpdateUserResponse, error) {
	user, err := asUser(ctx, m.loop.Load(), func(c *core.Core, _ time.Time, caller *core.User) (*heddlev1.User, error) {
		return c.UpdateUser(caller, request)
	})
	return &heddlev1.UpdateUserResponse{User: user}, err
}

func (m userService) RenewUser(ctx context.Context, request *heddlev1.RenewUserRequest) (*heddlev1.RenewUserResponse, error) {
	token := auth.NewToken()
	renew := func(ctx context.Context) (*heddlev1.User, error) {
		return asUser(ctx, m.loop.Load(), func(c *core.Core, _ time.Time, caller *core.User) (*heddlev1.User, error) {
			return c.SetToken(caller, request.Name, auth.DigestOf(token))
		})
	}
	var user *heddlev1.User
	var err error
	if request.Name == core.FirstAdmin {
		user, err = m.renewFirstAdmin(ctx, token, renew)
	} else {
		user, err = renew(ctx)
	}
	return &heddlev1.RenewUserResponse{User: user, Credentials: m.credentials(request.Name, token)}, err
}

func (m userService) RevokeUser(ctx context.Context, request *heddlev1.RevokeUserRequest) (*heddlev1.RevokeUserResponse, error) {
	user, err := asUser(ctx, m.loop.Load(), func(c *core.Core, _ time.Time, caller *core.User) (*heddlev1.User, error) {
		return c.SetToken(caller, request.Name, nil)
	})
	return &heddlev1.RevokeUserResponse{User: user}, err
}

func (m userService) ListUsers(ctx context.Context, request *heddlev1.ListUsersRequest) (*heddlev1.ListUsersResponse, error) {
	return asUser(ctx, m.loop.Load(), func(c *core.Core, _ time.Time, caller *core.User) (*heddlev1.ListUsersResponse, error) {
		return c.ListUsers(caller, request)
	})
}
