# Installs a Barnraise site's agent for this user. Run it again to upgrade.
# It finds or fetches a Python, and the agent's wheel does the rest.
# All of it is one block, so a download that is cut off does nothing.
& {
    $site = '@SITE@'
    $wheel = '@WHEEL@'
    $ErrorActionPreference = 'Stop'
    $ProgressPreference = 'SilentlyContinue'

    function Get-File($url, $target) {
        $options = @{ Uri = $url; OutFile = Split-Path -Leaf $target; UseBasicParsing = $true }
        # PowerShell 5 knows only the system's proxy.
        if ($env:HTTPS_PROXY -and $url -like 'https:*' -and $PSVersionTable.PSVersion.Major -lt 7) {
            $options.Proxy = $env:HTTPS_PROXY
        }
        # -OutFile takes brackets in a folder's name for a pattern.
        Push-Location -LiteralPath (Split-Path $target)
        try { Invoke-WebRequest @options; $true }
        catch { Write-Host $_.Exception.Message; $false }
        finally { Pop-Location }
    }

    function Find-Python {
        $ErrorActionPreference = 'SilentlyContinue'
        $own = Get-ChildItem -LiteralPath $pythons -Filter 'cpython-*' |
            ForEach-Object { Join-Path $_.FullName 'python.exe' }
        $others = Get-Command py, python -CommandType Application -All | ForEach-Object Source
        foreach ($python in @($own) + @($others)) {
            if (-not $python) { continue }
            $global:LASTEXITCODE = 1
            try { & $python -I $installer check *> $null } catch { continue }
            if ($LASTEXITCODE -eq 0) { return $python }
        }
    }

    function Get-Python($uv) {
        $settings = @{
            UV_PYTHON_INSTALL_DIR = $pythons
            UV_PYTHON_INSTALL_BIN = '0'
            UV_PYTHON_INSTALL_REGISTRY = '0'
            UV_CACHE_DIR = Join-Path $scratch 'cache'
            UV_SYSTEM_CERTS = '1'
        }
        # Or a uv that was fetched leaves a lock file in a folder of its own.
        if ($uv -ne 'uv') { $settings.UV_CREDENTIALS_DIR = $scratch }
        $before = @{}
        foreach ($name in $settings.Keys) {
            $before[$name] = [Environment]::GetEnvironmentVariable($name)
            Set-Item "env:$name" $settings[$name]
        }
        # torch has no wheels on PyPI for Windows on Arm, which runs these instead.
        try { & $uv python install 'cpython-@PYTHON@-windows-x86_64-none' | Out-Host }
        finally { foreach ($name in $before.Keys) { Set-Item "env:$name" $before[$name] } }
        Find-Python
    }

    function Get-Uv {
        $archive = Join-Path $scratch 'uv.zip'
        $path = '@UV_WINDOWS_PATH@'
        $index = $env:UV_DEFAULT_INDEX, $env:UV_INDEX_URL, $env:PIP_INDEX_URL |
            Where-Object { $_ } | Select-Object -First 1
        $mirrored = $index -and (Get-File "$($index -replace '(/simple)?/?$')/$path" $archive)
        if (-not ($mirrored -or (Get-File "@UV_HOST@/$path" $archive))) {
            throw 'Could not download uv from PyPI. Check the network and the proxy, or install uv or Python @PYTHON@.'
        }
        if ((Get-FileHash -LiteralPath $archive -Algorithm SHA256).Hash -ne '@UV_WINDOWS_HASH@') {
            throw 'The download of uv does not have the right hash. Try again, or install uv or Python @PYTHON@.'
        }
        Add-Type -AssemblyName System.IO.Compression.FileSystem
        [IO.Compression.ZipFile]::ExtractToDirectory($archive, (Join-Path $scratch 'uv'))
        Join-Path $scratch 'uv/uv-@UV_VERSION@.data/scripts/uv.exe'
    }

    function Add-ToPath($folder) {
        $separator = [IO.Path]::PathSeparator
        if ($env:PATH -split $separator -notcontains $folder) { $env:PATH = "$folder$separator$env:PATH" }
        if ($env:OS -ne 'Windows_NT') { return }
        # Through the registry, so that entries such as %USERPROFILE% stay as they are.
        $key = [Microsoft.Win32.Registry]::CurrentUser.CreateSubKey('Environment')
        $stored = $key.GetValue('Path', '', 'DoNotExpandEnvironmentNames')
        if ($stored -split ';' -notcontains $folder) {
            $key.SetValue('Path', "$folder;$stored".TrimEnd(';'), 'ExpandString')
            # Removing a variable that does not exist makes Windows tell new terminals of the change.
            [Environment]::SetEnvironmentVariable('BARNRAISE_INSTALLING', $null, 'User')
        }
        $key.Close()
    }

    $program = [IO.Path]::Combine($env:LOCALAPPDATA, 'barnraise', 'program')
    $pythons = Join-Path $program 'python'
    $scratch = Join-Path $program "download.$PID"
    $installer = Join-Path $scratch "$wheel/barnraise/upkeep/installer"
    [void][IO.Directory]::CreateDirectory($scratch)
    try {
        if (-not (Get-File "$site/install/$wheel" (Join-Path $scratch $wheel))) {
            throw "Could not download the agent from $site. Check the network, and try again."
        }
        $python = Find-Python
        if (-not $python) {
            Write-Host 'Fetching Python @PYTHON@...'
            if (Get-Command uv -ErrorAction SilentlyContinue) { $python = Get-Python uv }
            if (-not $python) { $python = Get-Python (Get-Uv) }
            if (-not $python) {
                throw 'Could not get Python. Install Python @PYTHON@, or set UV_PYTHON_INSTALL_MIRROR, and try again.'
            }
        }
        & $python -I $installer install $program
        if ($LASTEXITCODE -ne 0) { throw 'The agent was not installed. The cause is above.' }
        Add-ToPath (Join-Path $program 'bin')
        Write-Host "Next: barnraise link $site"
    }
    finally {
        Remove-Item -LiteralPath $scratch -Recurse -Force -ErrorAction SilentlyContinue
    }
}
