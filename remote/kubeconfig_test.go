package remote

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

const inlineServer = "server: 'https://cluster.test:6443'"

func kubeconfigWith(cluster, user string) string {
	return fmt.Sprintf(`current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {%s}}]
users: [{name: u, user: {%s}}]
`, cluster, user)
}

func TestOnlyInlineCredentialsAreAccepted(t *testing.T) {
	for want, kubeconfig := range map[string]string{
		"uses exec":                    kubeconfigWith(inlineServer, "exec: {command: hunter2}"),
		"uses auth-provider":           kubeconfigWith(inlineServer, "auth-provider: {name: hunter2}"),
		"uses tokenFile":               kubeconfigWith(inlineServer, "tokenFile: hunter2"),
		"uses client-certificate":      kubeconfigWith(inlineServer, "client-certificate: hunter2"),
		"uses client-key":              kubeconfigWith(inlineServer, "client-key: hunter2"),
		"uses certificate-authority":   kubeconfigWith(inlineServer+", certificate-authority: hunter2", ""),
		"does not verify":              kubeconfigWith(inlineServer+", insecure-skip-tls-verify: true", ""),
		"--allow-insecure-kubeconfigs": kubeconfigWith("server: 'http://cluster.test'", ""),
		"not of the form":              kubeconfigWith("server: 'https://admin:hunter2@cluster.test'", ""),
		"proxy-url":                    kubeconfigWith(inlineServer+", proxy-url: hunter2", ""),
		"not a valid kubeconfig":       "users: hunter2",
		"names no context":             "current-context: hunter2",
		"is missing":                   strings.Replace(kubeconfigWith(inlineServer, ""), "user: u", "user: hunter2", 1),
	} {
		_, err := parseKubeconfig([]byte(kubeconfig), false)
		if !errors.Is(err, ErrKubeconfigRefused) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want a refusal that says %q and quotes nothing", err, want)
		}
	}
}

func TestAKubeconfigIsReadAsPeopleSaveIt(t *testing.T) {
	clean := kubeconfigWith(inlineServer+", tls-server-name: inner", "token: t, client-key-data: a2V5")
	for _, kubeconfig := range []string{clean, "\uFEFF" + clean, strings.ReplaceAll(clean, "\n", "\r\n")} {
		config, err := parseKubeconfig([]byte(kubeconfig), false)
		if err != nil || config.Host != "https://cluster.test:6443" || config.ServerName != "inner" || config.BearerToken != "t" || string(config.KeyData) != "key" {
			t.Errorf("%q: got %v, %v", kubeconfig, config, err)
		}
	}
}

func FuzzKubeconfig(f *testing.F) {
	f.Add(kubeconfigWith(inlineServer, "token: t"))
	f.Add(kubeconfigWith(inlineServer+", proxy-url: 'socks5://proxy.test', certificate-authority-data: Y2E=", "client-key-data: a2V5, as: admin"))
	f.Add(kubeconfigWith("server: 'http://cluster.test', certificate-authority: /ca", "exec: {command: sh}, tokenFile: /token"))
	f.Add(`{"clusters": [null], "users": [{"name": "u"}], "contexts": [{"name": "", "context": null}]}`)
	f.Fuzz(func(t *testing.T, kubeconfig string) {
		config, err := parseKubeconfig([]byte(kubeconfig), false)
		if err != nil {
			if !errors.Is(err, ErrKubeconfigRefused) || len(err.Error()) > 200 {
				t.Errorf("the error is %v", err)
			}
			return
		}
		files := config.BearerTokenFile + config.CAFile + config.CertFile + config.KeyFile
		if files != "" || config.ExecProvider != nil || config.AuthProvider != nil || config.Insecure || !strings.HasPrefix(strings.ToLower(config.Host), "https://") {
			t.Errorf("accepted %v", config)
		}
	})
}
