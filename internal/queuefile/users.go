package queuefile

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/internal/suggest"
	"github.com/heddle-scheduler/heddle/internal/yamlfile"
)

// maxMembers bounds the names that all uses of groups stand for, since a small file could multiply them without end.
const maxMembers = 1_000_000

var userPattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._@-]{0,62}$`)

// IsUserName reports whether a user, or a group, can have that name. The manager holds new users to it, so a list can name any.
func IsUserName(name string) bool { return userPattern.MatchString(name) }

// users is a list of users with its groups spelt out.
type users struct {
	everyone bool
	// names is sorted.
	names []string
	// faulty keeps a list that was not understood from causing more faults.
	faulty bool
}

func (u users) has(user string) bool {
	_, found := slices.BinarySearch(u.names, user)
	return u.everyone || found
}

// groups is the file's named lists. Each is read at its first use, so that they can name each other in any order.
type groups struct {
	byName  map[string]*group
	members int
}

type group struct {
	list          yamlfile.Value
	users         users
	reading, done bool
}

func (g *groups) read(v yamlfile.Value) {
	entries := v.Entries()
	g.byName = map[string]*group{}
	for _, entry := range entries {
		if !userPattern.MatchString(entry.Name) {
			entry.Key.Errorf("the group's name %.80q must have 1 to 63 letters, digits, '.', '_', '@' or '-', and start with a letter, a digit or '_'", entry.Name)
		}
		g.byName[entry.Name] = &group{list: entry.Value}
	}
	for _, entry := range entries {
		g.expand(g.byName[entry.Name])
	}
}

func (g *groups) expand(named *group) users {
	if !named.done {
		named.reading = true
		named.users = g.readUsers(named.list)
		named.reading, named.done = false, true
	}
	return named.users
}

func (g *groups) readUsers(list yamlfile.Value) users {
	u := users{faulty: !list.IsEmpty() && len(list.OneOrList()) == 0}
	for _, item := range list.OneOrList() {
		switch name, ok := item.Text(); {
		case !ok:
			u.faulty = true
		case name == "*":
			u.everyone = true
		case strings.HasPrefix(name, "@"):
			members := g.use(item, name[1:])
			u.everyone, u.faulty, u.names = u.everyone || members.everyone, u.faulty || members.faulty, append(u.names, members.names...)
		case !userPattern.MatchString(name):
			item.Errorf(`%.80q cannot be a user's name; write a list such as [ada, bob, "@group"], or "*" for everyone`, name)
			u.faulty = true
		default:
			u.names = append(u.names, name)
		}
	}
	slices.Sort(u.names)
	u.names = slices.Compact(u.names)
	return u
}

// use returns the members of the group that item names.
func (g *groups) use(item yamlfile.Value, name string) users {
	switch named := g.byName[name]; {
	case len(g.byName) == 0:
		item.Errorf(`unknown group %.80q; list its users under "groups" at the top level`, name)
	case named == nil:
		item.Check(suggest.Unknown("group", name, slices.Sorted(maps.Keys(g.byName))))
	case named.reading:
		item.Errorf("the group %q would contain itself; take it out of this list", name)
	default:
		members := g.expand(named)
		if g.members += len(members.names); g.members <= maxMembers {
			return members
		}
		item.Errorf("the uses of groups add up to more than the limit of %d names; set the list once, in a queue above", maxMembers)
	}
	return users{faulty: true}
}
