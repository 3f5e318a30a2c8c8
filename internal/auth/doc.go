// Package auth makes and checks identities: the cluster's certificate authority and what that
// signs (certificates, proxies' grants and peers' passes), and the tokens of joins, users and tasks.
// Who may do what is decided by the manager. Of Heddle's packages it imports only the API.
package auth
